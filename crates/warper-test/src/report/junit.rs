use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::{Finding, Report, Verdict, printable};

impl Report {
    /// JUnit XML, with a test case for each query. One that is unsure, new or missing is skipped.
    pub fn junit(&self) -> String {
        let mut xml = Writer::new_with_indent(Vec::new(), b' ', 2);
        self.write_junit(&mut xml).expect("a Vec takes any write");
        String::from_utf8_lossy(&xml.into_inner()).into_owned() + "\n"
    }

    fn write_junit(&self, xml: &mut Writer<Vec<u8>>) -> io::Result<()> {
        let count = |element| {
            let findings = self.findings.iter();
            (findings
                .filter(|own| element_of(own.verdict) == element)
                .count())
            .to_string()
        };
        xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
        xml.create_element("testsuites")
            .write_inner_content(|xml| {
                let suite = xml.create_element("testsuite").with_attributes([
                    ("name", self.baseline.as_str()),
                    ("tests", &self.findings.len().to_string()),
                    ("failures", &count("failure")),
                    ("errors", &count("error")),
                    ("skipped", &count("skipped")),
                ]);
                let mut findings = self.findings.iter();
                suite.write_inner_content(|xml| {
                    findings.try_for_each(|own| self.write_case(own, xml))
                })?;
                Ok(())
            })?;
        Ok(())
    }

    fn write_case(&self, finding: &Finding, xml: &mut Writer<Vec<u8>>) -> io::Result<()> {
        let seconds = finding.time.unwrap_or_default().as_secs_f64();
        let case = xml.create_element("testcase").with_attributes([
            ("name", printable(&finding.name).replace('\n', " ").as_str()),
            ("classname", &self.baseline),
            ("time", &format!("{seconds:.6}")),
        ]);
        let details = finding.details();
        let Some(message) = details.lines().next() else {
            return case.write_empty().map(drop);
        };
        case.write_inner_content(|xml| {
            let mut element = xml.create_element(element_of(finding.verdict));
            if finding.verdict > Verdict::Changed {
                element = element.with_attribute(("message", message));
            }
            element
                .write_text_content(BytesText::new(&details))
                .map(drop)
        })?;
        Ok(())
    }
}

fn element_of(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Saved | Verdict::Passed | Verdict::Changed => "system-out",
        Verdict::New | Verdict::Missing | Verdict::Unsure => "skipped",
        Verdict::Regressed => "failure",
        Verdict::Failed => "error",
    }
}
