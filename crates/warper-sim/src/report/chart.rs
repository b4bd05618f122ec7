//! Charts as inline SVG. They hold no text of the user's: legends are in the page.

use itertools::Itertools;
use plotters::prelude::*;

use super::axis::LogAxis;
use super::{ArmSummary, CurvePoint, PhaseSummary, QueryCloud};
use crate::{Result, SimError};

const SIZE: (u32, u32) = (560, 300);
const FONT: (&str, u32) = ("sans-serif", 15);
const GRID: RGBColor = RGBColor(228, 228, 228);

/// Okabe and Ito's colours, which stay distinct to colour-blind readers, and three more.
const PALETTE: [RGBColor; 9] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(140, 110, 40),
    RGBColor(90, 60, 150),
    RGBColor(170, 190, 60),
];

/// The usual arms keep their colours from one report to the next.
pub fn arm_colour(arms: &[ArmSummary], index: usize) -> RGBColor {
    let fixed = |name: &str| match name {
        "warper" => Some(PALETTE[0]),
        "fine-tune" => Some(PALETTE[1]),
        "static" => Some(PALETTE[3]),
        "hybrid" => Some(PALETTE[2]),
        "feedback" => Some(PALETTE[4]),
        "stock" => Some(RGBColor(150, 150, 150)),
        "oracle" => Some(BLACK),
        _ => None,
    };
    let others = arms[..index]
        .iter()
        .filter(|arm| fixed(&arm.name).is_none())
        .count();
    fixed(&arms[index].name).unwrap_or(PALETTE[5 + others % 4])
}

pub fn cloud_colour(index: usize) -> RGBColor {
    PALETTE[index % PALETTE.len()]
}

/// Reads one measure's quartiles from a step.
type Quartiles = fn(&CurvePoint) -> Option<[f64; 3]>;

/// Each arm's median over time on a logarithmic axis, within its quartiles.
pub fn timeline(
    arms: &[ArmSummary],
    phases: &[PhaseSummary],
    (title, of): (&str, Quartiles),
) -> Result<Option<String>> {
    let curve = |arm: &ArmSummary| -> Vec<_> {
        arm.curve
            .iter()
            .filter_map(|point| Some((point.minute, of(point)?.map(f64::ln))))
            .collect()
    };
    let curves: Vec<_> = arms.iter().map(curve).collect();
    let Some((low, high)) = curves
        .iter()
        .flatten()
        .flat_map(|point| point.1)
        .minmax()
        .into_option()
    else {
        return Ok(None);
    };
    let margin = (0.06 * (high - low)).max(0.02);
    let (low, high) = (low - margin, high + margin);
    let end = arms[0].curve.last().map_or(1.0, |point| point.minute);
    let mut svg = String::new();
    let mut draw = || {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let mut chart = frame(&area).build_cartesian_2d(0.0..end, LogAxis(low..high))?;
        for (index, phase) in phases.iter().enumerate() {
            let shade = RGBColor(90, 90, 120).mix([0.06, 0.13][index % 2]).filled();
            let spans = phase
                .drifting
                .iter()
                .map(|(from, to)| Rectangle::new([(*from, low), (*to, high)], shade));
            chart.draw_series(spans)?;
            for minute in &phase.data_changes {
                chart.draw_series(DashedLineSeries::new(
                    [(*minute, low), (*minute, high)],
                    5,
                    4,
                    BLACK.into(),
                ))?;
            }
        }
        let unlog = |log: &f64| ((log.exp() * 1e3).round() / 1e3).to_string();
        let mut mesh = chart.configure_mesh();
        mesh.x_label_formatter(&|minute| minute.to_string())
            .x_desc("virtual minutes")
            .y_desc(title)
            .y_labels(7)
            .y_label_formatter(&unlog);
        mesh.label_style(FONT)
            .max_light_lines(0)
            .bold_line_style(GRID)
            .draw()?;
        for (index, curve) in curves.iter().enumerate() {
            let colour = arm_colour(arms, index);
            let line = |quartile: usize| {
                curve
                    .iter()
                    .map(move |(minute, values)| (*minute, values[quartile]))
            };
            let band: Vec<_> = line(0).chain(line(2).rev()).collect();
            chart.draw_series([Polygon::new(band, colour.mix(0.2))])?;
            chart.draw_series(LineSeries::new(line(1), colour.stroke_width(2)))?;
        }
        area.present()
    };
    draw().map_err(SimError::other)?;
    Ok(Some(svg))
}

pub fn scatter(clouds: &[QueryCloud]) -> Result<String> {
    let points = || clouds.iter().flat_map(|cloud| &cloud.points);
    let span = |of: fn(&(f32, f32)) -> f32| {
        points().map(of).fold(0.0, f32::min) - 0.05..points().map(of).fold(0.0, f32::max) + 0.05
    };
    let mut svg = String::new();
    let mut draw = || {
        let area = SVGBackend::with_string(&mut svg, (SIZE.0, 380)).into_drawing_area();
        let mut chart = frame(&area).build_cartesian_2d(span(|p| p.0), span(|p| p.1))?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("first principal component")
            .y_desc("second")
            .x_labels(7)
            .y_labels(7);
        mesh.label_style(FONT)
            .max_light_lines(0)
            .bold_line_style(GRID)
            .draw()?;
        for (index, cloud) in clouds.iter().enumerate() {
            let style = cloud_colour(index).mix(0.6).filled();
            chart.draw_series(
                cloud
                    .points
                    .iter()
                    .map(|point| Circle::new(*point, 2, style)),
            )?;
        }
        area.present()
    };
    draw().map_err(SimError::other)?;
    Ok(svg)
}

fn frame<'a, 'b, B: DrawingBackend>(
    area: &'a DrawingArea<B, plotters::coord::Shift>,
) -> ChartBuilder<'a, 'b, B> {
    let mut builder = ChartBuilder::on(area);
    builder
        .margin(12)
        .x_label_area_size(38)
        .y_label_area_size(56);
    builder
}
