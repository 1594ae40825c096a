/* Accesses that are easy to name wrongly. The first argument is where to write the truth. */
#include <stddef.h>

#include "fields.h"

struct link { struct link *next, *previous; };
struct leg { int side; int venue; double weight; };
struct order {
    long id;
    double price;
    struct { short x, y; } cell;
    unsigned urgent : 1, state : 5;
    union { long whole; double real; } value;
    struct leg legs[3];
    long before[4], after[4];
    struct order *parent;
    struct link link;
    int grid[3][5];
};
typedef struct { long count; struct order *orders[]; } book;

/* A header that is followed by entries of another type, which have its size. */
struct header { long length; long flags; };
struct entry { double key; struct order *order; };

/* Objects that start alike, and are told apart by a tag. */
struct object { long references; long tag; };
struct number { struct object base; double real; long spare; };
struct text { struct object base; char *bytes; long length; };

/* Short arrays, in which the address of `later[i - 2]` starts. */
struct route { long limits[2], costs[8]; struct leg ends[2], via[8]; };

/* Longer ones, for an index that looks back further, or past other fields. */
struct tally { long seen[64], total; long letters[26]; struct leg early[6], late[6]; };

struct tree { struct tree *child[2]; int key; };
struct totals { long orders; double money; struct order *last; };

#define ORDERS 12
struct totals totals;
static struct leg best[4];
struct order *newest;
struct header below[8] = {{1}};
struct entry above[8] = {{1}};

WORK double work_array(struct order *orders, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) {
        sum += orders[i].price * orders[i].cell.y + orders[i].state;
        EACH(j, orders[i].id % 4) sum += orders[i].legs[j].weight * orders[i].legs[j].venue;
    }
    return sum;
}

WORK long work_neighbours(struct order *order, long count) {
    long sum = 0;
    for (long i = 1; i <= count; i++) sum += order->after[i - 1] * order->before[count - i];
    EACH(row, count - 1) EACH(column, count) order->grid[row][column] += row;
    return sum + order->after[count - 1];
}

WORK double work_back(struct route *route, long i) { return route->costs[i - 2] + route->via[i - 2].weight; }

WORK long work_far_back(struct tally *tally, long letter) { return tally->letters[letter - 'A']; }
WORK long work_twice_back(struct tally *tally, long i) { return tally->letters[2 * i - 61]; }
WORK double work_legs_back(struct tally *tally, long i) { return tally->late[i - 6].weight; }

WORK double work_global_back(long count) {
    double sum = 0;
    EACH(i, count) if (i >= 8) sum += above[i - 8].key;
    return sum;
}

WORK long work_list(struct link *head) {
    long sum = 0;
    for (struct link *link = head->next; link != head; link = link->next) {
        struct order *order = (struct order *)((char *)link - offsetof(struct order, link));
        sum += order->id + order->parent->parent->cell.x + (order->link.previous->next == link);
    }
    return sum;
}

WORK double work_book(book *book) {
    double sum = 0;
    EACH(i, book->count) sum += i % 2 ? book->orders[i]->value.real : book->orders[i]->value.whole;
    return sum;
}

WORK double work_entries(struct header *header) {
    double sum = ((struct entry *)(header + 1))->key;
    EACH(i, header->length) sum += ((struct entry *)(header + 1))[i].key;
    for (struct entry *it = (void *)(header + 1); it->order; it++) sum += it->order->price;
    return sum;
}

WORK double work_objects(struct object **objects, long count) {
    double sum = 0;
    EACH(i, count) {
        struct object *object = objects[i];
        object->references++;
        if (object->tag == 1) {
            struct number *number = (struct number *)object;
            sum += number->real + number->spare++;
        } else {
            sum += ((struct text *)object)->length + ((struct text *)object)->bytes[0];
        }
    }
    return sum;
}

/* Compilers merge these stores into one, through an address that depends on the case. */
WORK void work_switch(int which, struct order *order, struct header *header, struct text *text) {
    switch (which) {
    case 0: order->id += 4; break;
    case 1: order->before[1] += 4; break;
    case 2: header->flags += 4; break;
    case 3: text->length += 4; break;
    case 4: order->cell.x++; /* falls through */
    case 5: order->after[2] += 4; break;
    case 6: order->urgent = 1; break;
    case 7: text->base.references += 4; break;
    case 8: order->legs[1].side = 2; break;
    case 9: order->price *= 2; break;
    case 10: order->parent->id += 4; break;
    case 11: order->state++; break;
    }
}

WORK struct tree **work_tree(struct tree **link, int key) {
    while (*link) link = &(*link)->child[key > (*link)->key];
    return link;
}

WORK struct order *work_find(book *book, long index) { return book->orders[index]; }

WORK void work_globals(book *book, long index) {
    totals.orders++;
    totals.money += work_find(book, index)->price + newest->legs[2].weight;
    totals.last = work_find(book, index + 1);
    best[index % 4].venue += totals.last->cell.y;
}

/* More values are live across the calls than there are registers to keep them in. */
WORK long work_spills(book *book) {
#define TAKE(n) struct order *o##n = work_find(book, n); struct link *l##n = o##n->link.next;
#define USE(n) + o##n->id + (l##n->previous == &o##n->link)
#define ALL(do) do(0) do(1) do(2) do(3) do(4) do(5) do(6) do(7) do(8) do(9)
    ALL(TAKE)
    work_globals(book, 0);
    return 0 ALL(USE);
}

WORK double work_scalars(double *reals, const int *weights, long count) {
    EACH(i, count) reals[i] *= weights[i];
    return reals[count / 2];
}

static void note_link(struct link *it) { FIELD(link, it, next), FIELD(link, it, previous); }
static void note_leg(struct leg *it) { FIELD(leg, it, side), FIELD(leg, it, venue), FIELD(leg, it, weight); }
static void note_object(struct object *it) { FIELD(object, it, references), FIELD(object, it, tag); }
static void note_totals(struct totals *it) {
    FIELD(totals, it, orders), FIELD(totals, it, money), FIELD(totals, it, last);
}

static void note_order(struct order *it) {
    FIELD(order, it, id), FIELD(order, it, price), FIELD(order, it, cell.x), FIELD(order, it, cell.y);
    FIELD(order, it, value.whole), FIELD(order, it, value.real), FIELD(order, it, parent);
    FIELD(order, it, link.next), FIELD(order, it, link.previous), note_link(&it->link);
    note(&it->cell + 1, 1, 1, "order", "urgent"), note(&it->cell + 1, 1, 1, "order", "state");
    EACH(i, 4) FIELD(order, it, before[i]), FIELD(order, it, after[i]);
    EACH(i, 3) {
        FIELD(order, it, legs[i].side), FIELD(order, it, legs[i].venue);
        FIELD(order, it, legs[i].weight), note_leg(&it->legs[i]);
        EACH(j, 5) FIELD(order, it, grid[i][j]);
    }
}

WORK double work_stack(long index) {
    struct totals local = {0};
    long counts[8] = {0};
    note_totals(&local);
    EACH(i, 8) SCALAR(counts[i]);
    EACH(i, 20) {
        counts[(i * index) % 8]++, local.orders += i, local.money += 2;
        fflush(truth);
    }
    return local.money + local.orders + counts[index];
}

int main(int count, char **arguments) {
    truth = fopen(arguments[1], "w");
    struct order *orders = newest = calloc(ORDERS, sizeof *orders);
    struct link *head = malloc(sizeof *head), *last = head;
    book *book = malloc(sizeof *book + ORDERS * sizeof orders);
    struct header *header = calloc(ORDERS + 2, sizeof *header);
    struct entry *entries = (struct entry *)(header + 1);
    struct object **objects = malloc(ORDERS * sizeof *objects);
    struct tree **root = calloc(1, sizeof *root);
    double *reals = calloc(64, sizeof *reals), sum = 0;
    int *weights = calloc(64, sizeof *weights);
    book->count = header->length = ORDERS;
    FIELD(book, book, count), FIELD(header, header, length), FIELD(header, header, flags);
    note_link(head), note_totals(&totals), SCALAR(*root), SCALAR(newest);
    EACH(i, 4) note_leg(&best[i]);
    EACH(i, 64) SCALAR(reals[i]), SCALAR(weights[i]);
    EACH(i, ORDERS + 1) FIELD(entry, &entries[i], key), FIELD(entry, &entries[i], order);
    EACH(i, ORDERS) {
        struct order *order = book->orders[i] = entries[i].order = &orders[i];
        order->id = i, order->parent = &orders[i / 2];
        order->link = (struct link){head, last}, last = head->previous = last->next = &order->link;
        note_order(order), FIELD(book, book, orders[i]), SCALAR(objects[i]);
        struct number *number = calloc(1, sizeof *number);
        struct text *text = (struct text *)number;
        objects[i] = &number->base, objects[i]->tag = i % 2, note_object(objects[i]);
        if (i % 2) {
            FIELD(number, number, base.references), FIELD(number, number, base.tag);
            FIELD(number, number, real), FIELD(number, number, spare);
        } else {
            text->bytes = arguments[0], FIELD(text, text, base.references), FIELD(text, text, base.tag);
            FIELD(text, text, bytes), FIELD(text, text, length);
        }
        struct tree *node = calloc(1, sizeof *node);
        FIELD(tree, node, child[0]), FIELD(tree, node, child[1]), FIELD(tree, node, key);
        node->key = i * 7 % ORDERS, *work_tree(root, node->key) = node;
    }
    struct route *route = calloc(1, sizeof *route);
    EACH(i, 8) FIELD(route, route, costs[i]), FIELD(route, route, via[i].weight), note_leg(&route->via[i]);
    sum += work_back(route, count + 3);
    struct tally *tally = calloc(1, sizeof *tally);
    EACH(i, 26) FIELD(tally, tally, letters[i]);
    EACH(i, 6) FIELD(tally, tally, late[i].weight), note_leg(&tally->late[i]);
    sum += work_far_back(tally, 'A' + count) + work_twice_back(tally, 30 + count) + work_legs_back(tally, 6 + count);
    EACH(i, 8) FIELD(entry, &above[i], key), FIELD(header, &below[i], length);
    sum += work_global_back(9 + count);
    EACH(i, ORDERS) work_switch(i, &orders[3], header, (struct text *)objects[0]);
    EACH(i, 4) work_globals(book, i);
    sum += work_array(orders, ORDERS + count - 2) + work_neighbours(orders, count + 2) + work_list(head);
    sum += work_book(book) + work_entries(header) + work_objects(objects, ORDERS + count - 2);
    sum += work_spills(book) + work_scalars(reals, weights, 59 + count) + work_stack(count + 1);
    return fclose(truth) || sum == 0.5;
}
