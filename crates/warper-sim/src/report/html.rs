use itertools::Itertools;
use minijinja::{Environment, Value, context};
use plotters::style::RGBColor;

use super::opening::Headline;
use super::{Loss, Report, Run, SettingSummary, chart};
use crate::{Result, SimError};

/// One page with everything inline, so that it works offline. The template escapes all text.
pub fn page(report: &Report) -> Result<String> {
    let runs = report.runs.iter().map(run).collect::<Result<Vec<_>>>()?;
    let about = report.runs.first().map(|run| run.scenario.about.clone());
    let settings = report.runs.iter().flat_map(|run| &run.settings);
    let arms = settings
        .flat_map(|setting| &setting.arms)
        .unique_by(|arm| &arm.name);
    let arms: Vec<_> = arms
        .map(|arm| context! { name => arm.name.clone(), about => arm.about.clone() })
        .collect();
    let page = context! { name => report.name.clone(), about, runs, arms };
    let rendered =
        Environment::new().render_named_str("report.html", include_str!("report.html"), page);
    rendered.map_err(SimError::other)
}

fn key(name: &str, RGBColor(red, green, blue): RGBColor) -> Value {
    context! { name, colour => format!("#{red:02x}{green:02x}{blue:02x}") }
}

fn run(run: &Run) -> Result<Value> {
    let settings = run.settings.iter().map(|summary| setting(run, summary));
    let clouds = run
        .clouds
        .iter()
        .enumerate()
        .filter(|(_, cloud)| !cloud.points.is_empty());
    let legend: Vec<_> = clouds
        .map(|(i, cloud)| key(cloud.kind, chart::cloud_colour(i)))
        .collect();
    Ok(context! {
        cell => run.cell.clone(),
        verdict => run.verdict.clone(),
        opening => Headline::of(&run.settings).map(|own| opening(run, &own)).transpose()?,
        facts => run.facts(),
        checks => run.checks.iter().map(ToString::to_string).collect::<Vec<_>>(),
        settings => settings.collect::<Result<Vec<_>>>()?,
        scatter => Value::from_safe_string(chart::scatter(&run.clouds)?),
        legend,
    })
}

fn opening(run: &Run, opening: &Headline<'_>) -> Result<Value> {
    let arms = Vec::from_iter(opening.arms.iter().map(|(_, arm)| (*arm).clone()));
    let title = "time over the best (1 = none lost)";
    let chart = chart::timeline(&arms, &run.phases, (title, |point| point.slowdown))?;
    let keys = arms.iter().enumerate();
    let keys = keys.map(|(i, arm)| key(&arm.name, chart::arm_colour(&arms, i)));
    Ok(context! {
        chart => chart.map(Value::from_safe_string),
        keys => keys.collect::<Vec<_>>(),
        table => opening.table(),
        caption => opening.caption(),
    })
}

fn loss(loss: &Loss) -> Value {
    let plans = [&loss.own, &loss.oracle].map(|plan| {
        let time = (plan.ms).map_or("failed or timed out".into(), |ms| format!("{ms:.1} ms"));
        context! { time, outline => plan.outline.clone() }
    });
    context! {
        sql => loss.sql.clone(),
        regret => format!("{:.1}", loss.regret_ms),
        plans => plans.to_vec(),
    }
}

fn setting(run: &Run, setting: &SettingSummary) -> Result<Value> {
    let arms = &setting.arms;
    let charts = [
        chart::timeline(arms, &run.phases, ("GMQ", |point| point.gmq))?,
        chart::timeline(
            arms,
            &run.phases,
            ("mean latency, ms", |point| point.latency_ms),
        )?,
    ];
    let legend = arms
        .iter()
        .enumerate()
        .map(|(i, arm)| key(&arm.name, chart::arm_colour(arms, i)));
    let plans = arms.iter().flat_map(|arm| {
        let row = |(plan, share): &(String, f64)| {
            vec![
                arm.name.clone(),
                format!("{:.0}%", 100.0 * share),
                plan.clone(),
            ]
        };
        arm.plans.iter().map(row)
    });
    let losses = arms.iter().filter(|arm| !arm.losses.is_empty()).map(|arm| {
        context! { arm => arm.name.clone(), queries => arm.losses.iter().map(loss).collect::<Vec<_>>() }
    });
    Ok(context! {
        name => setting.name,
        findings => setting.findings(),
        losses => losses.collect::<Vec<_>>(),
        table => setting.table(),
        charts => charts.into_iter().flatten().map(Value::from_safe_string).collect::<Vec<_>>(),
        legend => legend.collect::<Vec<_>>(),
        plans => plans.collect::<Vec<_>>(),
    })
}
