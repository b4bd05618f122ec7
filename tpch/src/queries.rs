use tpchgen::q_and_a::queries::query;

/// Each query's validation parameters and row limit, from clause 2.4 of the specification.
const PARAMETERS: [(&[&str], Option<usize>); 22] = [
    (&["90"], None),
    (&["15", "BRASS", "EUROPE"], Some(100)),
    (&["BUILDING", "1995-03-15"], Some(10)),
    (&["1993-07-01"], None),
    (&["ASIA", "1994-01-01"], None),
    (&["1994-01-01", "0.06", "24"], None),
    (&["FRANCE", "GERMANY"], None),
    (&["BRAZIL", "AMERICA", "ECONOMY ANODIZED STEEL"], None),
    (&["green"], None),
    (&["1993-10-01"], Some(20)),
    (&["GERMANY"], None),
    (&["MAIL", "SHIP", "1994-01-01"], None),
    (&["special", "requests"], None),
    (&["1995-09-01"], None),
    (&["1996-01-01"], None),
    (
        &[
            "Brand#45",
            "MEDIUM POLISHED",
            "49",
            "14",
            "23",
            "45",
            "19",
            "3",
            "36",
            "9",
        ],
        None,
    ),
    (&["Brand#23", "MED BOX"], None),
    (&["300"], Some(100)),
    (&["Brand#12", "Brand#23", "Brand#34", "1", "10", "20"], None),
    (&["forest", "1994-01-01", "CANADA"], None),
    (&["SAUDI ARABIA"], Some(100)),
    (&["13", "31", "23", "29", "30", "18", "17"], None),
];

pub fn all(scale: f64) -> Vec<String> {
    let queries = (1..).zip(PARAMETERS).map(|(number, (parameters, limit))| {
        let template = query(number).expect("tpchgen has all 22 templates");
        let mut sql = adapt(number, template.trim().trim_end_matches(';'), scale);
        // Last first, so that `:1` does not match the start of `:10`.
        for (index, value) in parameters.iter().enumerate().rev() {
            sql = sql.replace(&format!(":{}", index + 1), value);
        }
        sql.extend(limit.map(|rows| format!("\nlimit {rows}")));
        sql
    });
    queries.collect()
}

/// Makes a template one statement that DataFusion answers as the specification does.
fn adapt(number: i32, template: &str, scale: f64) -> String {
    match number {
        // DataFusion takes no precision on an interval.
        1 => template.replace(" day (3)", " day"),
        // DataFusion reads these literals as floats, and 0.06 + 0.01 falls short of 0.07.
        6 => template.replace(":2 - 0.01 and :2 + 0.01", "0.05 and 0.07"),
        11 => template.replace(":2", &(0.0001 / scale).to_string()),
        15 => {
            let statements: Vec<_> = template.split(';').map(str::trim).collect();
            let view = statements[0].replace("create view", "with");
            let view = view.replacen(" as\n", " as (\n", 1);
            format!("{view}\n)\n{}", statements[1]).replace("revenue:s", "revenue")
        }
        _ => template.to_owned(),
    }
}
