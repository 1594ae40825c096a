//! Reordered fields, slices, boxes and enums. The first argument is where to write the truth.

use std::any::type_name_of_val;
use std::fmt::Write;
use std::hint::black_box;

#[derive(Default)]
struct Position {
    x: f32,
    y: f32,
}

#[derive(Default)]
struct Particle {
    alive: bool,
    mass: f64,
    position: Position,
    charge: i16,
    history: [u32; 5],
}

#[derive(Default)]
struct Chain {
    weight: u64,
    next: Option<Box<Chain>>,
}

enum Event {
    Moved { distance: f64 },
    Split { parts: u32, energy: u64 },
}

struct World {
    steps: u64,
    particles: Vec<Particle>,
    heaviest: Box<Particle>,
}

#[inline(never)]
fn work_slice(particles: &mut [Particle], index: usize) -> f64 {
    let mut sum = 0.0;
    for particle in particles.iter_mut().filter(|particle| !particle.alive) {
        particle.history[index] += 1;
        sum += particle.mass * f64::from(particle.position.y) + f64::from(particle.charge);
    }
    sum + particles[index].mass
}

#[inline(never)]
fn work_chain(mut chain: &Chain) -> u64 {
    let mut sum = chain.weight;
    while let Some(next) = &chain.next {
        chain = next;
        sum += chain.weight;
    }
    sum
}

#[inline(never)]
fn work_event(event: &Event) -> f64 {
    match *event {
        Event::Moved { distance } => distance,
        Event::Split { parts, energy } => (energy / u64::from(parts)) as f64,
    }
}

#[inline(never)]
fn work_world(world: &mut World, index: usize) -> f32 {
    world.steps += 1;
    world.particles[index].position.x + world.heaviest.position.y
}

fn note<T>(truth: &mut String, value: &T, owner: &str, field: &str) {
    let kind = match type_name_of_val(value) {
        "f32" | "f64" => "real",
        name if name.contains("::") => "record",
        _ => "integer",
    };
    let (address, size) = (std::ptr::from_ref(value).addr(), size_of::<T>());
    writeln!(truth, "{address} {size} {kind} {owner} {}", field.replace(' ', "")).unwrap();
}

macro_rules! fields {
    ($truth:expr, $owner:ident, $it:expr, $([$($field:tt)+])+) => {
        $(note($truth, &$it.$($field)+, stringify!($owner), stringify!($($field)+));)+
    };
}

fn main() {
    let truth = &mut String::new();
    let particles = Vec::from_iter((0..9).map(|_| Particle::default()));
    let mut world = Box::new(World { steps: 0, particles, heaviest: Box::default() });
    fields!(truth, World, world, [steps][particles][heaviest]);
    for it in world.particles.iter().chain([&*world.heaviest]) {
        fields!(truth, Particle, it, [alive][mass][position.x][position.y][charge]);
        fields!(truth, Position, it.position, [x][y]);
        it.history.iter().for_each(|count| note(truth, count, "Particle", "history[]"));
    }
    let link = |next, weight| Some(Box::new(Chain { weight, next }));
    let chain = (0..9).fold(None, link).unwrap();
    for it in std::iter::successors(Some(&chain), |it| it.next.as_ref()) {
        fields!(truth, Chain, it, [weight][next]);
    }
    let events = vec![Event::Moved { distance: 1.0 }, Event::Split { parts: 2, energy: 3 }];
    for event in &events {
        writeln!(truth, "{} 1 integer Event <tag>", std::ptr::from_ref(event).addr()).unwrap();
        match event {
            Event::Moved { distance } => note(truth, distance, "Event", "Moved.distance"),
            Event::Split { parts, energy } => {
                note(truth, parts, "Event", "Split.parts");
                note(truth, energy, "Event", "Split.energy");
            }
        }
        black_box(work_event(black_box(event)));
    }
    black_box(work_slice(black_box(&mut world.particles), black_box(2)));
    black_box((work_chain(black_box(&chain)), work_world(black_box(&mut world), black_box(3))));
    std::fs::write(std::env::args().nth(1).unwrap(), truth).unwrap();
}
