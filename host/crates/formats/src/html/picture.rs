//! A flame graph as a still picture, for the viewers of an SVG file that run no script.

use hwtrace_capture::text::{grouped, printable};
use hwtrace_engine::UNKNOWN;

use super::flame::Flame;

/// In pixels.
const WIDTH: usize = 1200;
const MARGIN: usize = 10;
const TITLE_HEIGHT: usize = 36;
const LEVEL_HEIGHT: usize = 17;
const CHARACTER_WIDTH: f64 = 7.3;
const MIN_FRAME_WIDTH: f64 = 1.0;

pub struct Picture {
    pub width: usize,
    pub height: usize,
    /// In SVG.
    pub elements: String,
}

impl Picture {
    pub fn new(flame: &Flame<'_>, title: &str) -> Self {
        let outermost = flame.frames.iter().filter(|frame| frame.depth == 0);
        let whole: f64 = outermost.map(|frame| frame.total[0] as f64).sum();
        let colours = if flame.is_diff() { "; red grew and blue shrank" } else { "" };
        let heading = xml(&format!("{title}: width is {}{colours}", flame.unit()));
        let mut elements =
            format!("<text x=\"{MARGIN}\" y=\"22\" font-size=\"15\">{heading}</text>\n");
        // By depth, where the next frame starts.
        let (mut starts, mut levels) = (vec![MARGIN as f64], 0_usize);
        for frame in &flame.frames {
            let share = frame.total[0] as f64 / whole.max(1.0);
            let (x, width) = (starts[frame.depth], share * (WIDTH - 2 * MARGIN) as f64);
            starts.splice(frame.depth.., [x + width, x]);
            if width < MIN_FRAME_WIDTH {
                continue;
            }
            levels = levels.max(frame.depth + 1);
            let function = &flame.functions.items[frame.function as usize];
            let name = match function.dso.as_ref().filter(|_| *function.symbol == *UNKNOWN) {
                Some(dso) => format!("{UNKNOWN} in {dso}"),
                None => function.symbol.to_string(),
            };
            let (total, unit, percent) = (grouped(frame.total[0]), flame.unit(), 100.0 * share);
            let tooltip = xml(&format!("{name} ({total} {unit}, {percent:.2}%)"));
            let label = xml(&fitted(&printable(&name), width));
            let y = TITLE_HEIGHT + frame.depth * LEVEL_HEIGHT;
            let (height, colour) = (LEVEL_HEIGHT - 1, &flame.colours[frame.colour as usize]);
            elements += &format!(
                "<g transform=\"translate({x:.1} {y})\"><title>{tooltip}</title>\
                 <rect width=\"{width:.1}\" height=\"{height}\" fill=\"{colour}\" stroke=\"#fff\" \
                 stroke-width=\".5\"/><text x=\"3\" y=\"12\">{label}</text></g>\n"
            );
        }
        Self { width: WIDTH, height: TITLE_HEIGHT + levels * LEVEL_HEIGHT + MARGIN, elements }
    }
}

/// As much of `name` as fits in `width`.
fn fitted(name: &str, width: f64) -> String {
    match (width / CHARACTER_WIDTH - 0.5) as usize {
        room if name.chars().count() <= room => name.to_owned(),
        ..3 => String::new(),
        room => name.chars().take(room - 1).chain(['…']).collect(),
    }
}

/// `text` as the content of an element.
fn xml(text: &str) -> String {
    let text = printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace(['\u{fffe}', '\u{ffff}'], "?")
}
