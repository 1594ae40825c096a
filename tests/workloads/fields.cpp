// Classes, bases, templates and containers. The first argument is where to write the truth.
#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "fields.h"

namespace shapes {
struct Point { double x, y; };
struct Counted { std::atomic<long> uses{0}; char mark = 0; };
class Shape {
public:
    virtual double work_area() const = 0;
    virtual ~Shape() = default;
    Point origin{};
};
class Circle : public Shape, public Counted {
public:
    WORK double work_area() const override { return radius * radius + origin.x + mark + flag; }
    char flag = 0;  // This lies in the padding at the end of a base.
    double radius = 1;
};
class Polygon : public Shape {
public:
    WORK double work_area() const override {
        double sum = origin.y;
        for (const Point &corner : corners) sum += corner.x * corner.y;
        return sum + sides;
    }
    std::vector<Point> corners{9};
    int sides = 9;
};
template <class T> struct Node { T value{}; std::unique_ptr<Node> next; long visits = 0; };
struct Shared { long shared = 0; };
struct Left : virtual Shared { long left = 0; };
}  // namespace shapes
using namespace shapes;

WORK double work_shapes(const std::vector<Shape *> &shapes) {
    double sum = 0;
    for (Shape *shape : shapes) sum += shape->work_area() + shape->origin.y;
    return sum;
}

WORK long work_bases(Counted &counted, Left *left) {
    static_cast<Circle &>(counted).radius += counted.mark++;
    return counted.uses.load() + left->left + left->shared++;
}

WORK double work_nodes(Node<Point> *node) {
    double sum = 0;
    for (; node; node = node->next.get()) sum += node->value.y + node->visits++;
    return sum;
}

WORK double work_map(std::map<int, Point> &points, int count) {
    double sum = 0;
    for (int key = 0; key < count; key++) sum += points.find(key)->second.y++;
    return sum;
}

WORK double work_catch(Circle *circle, Polygon *polygon) {
    try {
        if (circle->radius > 0) throw 1;
    } catch (int) {
        polygon->sides++;
    }
    return polygon->origin.x + circle->origin.y;
}

static void note_point(Point *it) { FIELD(Point, it, x), FIELD(Point, it, y); }

#define NOTE_SHAPE(type, it) \
    FIELD(type, it, origin.x), FIELD(type, it, origin.y), note(it, 8, 5, #type, "_vptr")

int main(int count, char **arguments) {
    truth = fopen(arguments[1], "w");
    auto *circle = new Circle;
    auto *polygon = new Polygon;
    auto *left = new Left;
    std::vector<Shape *> shapes{circle, polygon, circle, polygon};
    for (Shape *&shape : shapes) NOTE_SHAPE(Shape, shape), note_point(&shape->origin), SCALAR(shape);
    NOTE_SHAPE(Circle, circle), NOTE_SHAPE(Polygon, polygon), FIELD(Polygon, polygon, sides);
    note(&polygon->corners, sizeof polygon->corners, 12, "Polygon", "corners");
    for (const char *type : {"Circle", "Counted"}) {
        note(&circle->uses, 8, 12, type, "uses"), note(&circle->mark, 1, 1, type, "mark");
    }
    FIELD(Circle, circle, flag), FIELD(Circle, circle, radius);
    FIELD(Left, left, left), FIELD(Shared, left, shared), note(left, 8, 5, "Left", "_vptr");
    for (Point &corner : polygon->corners) note_point(&corner);
    std::unique_ptr<Node<Point>> list;
    std::map<int, Point> points;
    EACH(i, 9) {
        auto node = std::make_unique<Node<Point>>();
        FIELD(Node, node, value.x), FIELD(Node, node, value.y), FIELD(Node, node, visits);
        note(&node->next, 8, 12, "Node", "next"), note_point(&node->value), note_point(&points[i]);
        node->next = std::move(list), list = std::move(node);
    }
    double sum = work_shapes(shapes) + work_bases(*circle, left) + work_nodes(list.get());
    sum += work_map(points, count + 7) + work_catch(circle, polygon);
    return fclose(truth) || sum == 0.25;
}
