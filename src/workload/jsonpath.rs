//! Templates in kubectl's JSONPath, with missing keys as errors. That is not the language of RFC 9535, where a
//! missing key or index is no error and `['a.b']` is one key, so no library for the standard serves.
//!
//! Unlike in kubectl, numbers print without an exponent and compare whether whole or not, `*` takes a map's values
//! in the order of their keys and nothing from a string, and a filter on an index that is out of range is false.

use serde_json::Value;
use std::{cmp::Ordering, io::Write};

const MAX_TEMPLATE: usize = 1024;
const MAX_OUTPUT: usize = 4096;
/// The values that one rendering may visit. Unions, ranges and `..` multiply them.
const MAX_VISITS: usize = 200_000;

#[derive(Clone, Debug)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Print(Path),
    Range(Path, Vec<Part>),
}

type Path = Vec<Step>;

#[derive(Clone, Debug)]
enum Step {
    Literal(Value),
    Field(String),
    Children,
    Descendants,
    Index(i64),
    Slice { start: i64, end: Option<i64>, stride: usize },
    Union(Vec<Path>),
    Having(Path),
    Where(Path, &'static [Ordering], Path),
}

/// Each operator, with the outcomes that it accepts.
const OPERATORS: [(&str, &[Ordering]); 6] = [
    ("==", &[Ordering::Equal]),
    ("!=", &[Ordering::Less, Ordering::Greater]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<", &[Ordering::Less]),
    (">", &[Ordering::Greater]),
];

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_TEMPLATE {
            return Err(format!("a template may have at most {MAX_TEMPLATE} bytes"));
        }
        Parser(text).parts(false).map(Self)
    }

    /// None if something is missing or of the wrong type, or if the result is empty, too long or too much work.
    pub fn render(&self, root: &Value) -> Option<String> {
        let mut run = Run { visits_left: MAX_VISITS, output: String::new() };
        run.parts(&self.0, root)?;
        Some(run.output).filter(|output| !output.is_empty())
    }
}

/// Holds the text that is still to be read.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    fn until(&mut self, mut stop: impl FnMut(char) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.find(&mut stop).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    /// As `until`, but a character after a backslash never stops it.
    fn until_unescaped(&mut self, stop: impl Fn(char) -> bool) -> &'a str {
        let mut escaped = false;
        self.until(|c| {
            let plain = !escaped;
            escaped = plain && c == '\\';
            plain && stop(c)
        })
    }

    fn close(&mut self, closer: &str) -> Result<(), String> {
        match self.0.chars().next() {
            _ if self.eat(closer) => Ok(()),
            Some(found) => Err(format!("expected {closer} but found {found:?}")),
            None => Err(format!("a closing {closer} is missing")),
        }
    }

    fn spaces(&mut self) {
        self.until(|c| c != ' ');
    }

    fn parts(&mut self, in_range: bool) -> Result<Vec<Part>, String> {
        let mut parts = Vec::new();
        while !self.0.is_empty() {
            if !self.eat("{") {
                parts.push(Part::Print(vec![Step::Literal(self.until(|c| c == '{').into())]));
                continue;
            }
            self.spaces();
            if self.eat("end") {
                self.spaces();
                self.close("}")?;
                return if in_range { Ok(parts) } else { Err("{end} has no {range}".into()) };
            }
            let ranges = self.eat("range");
            let path = self.path()?;
            self.close("}")?;
            parts.push(if ranges { Part::Range(path, self.parts(true)?) } else { Part::Print(path) });
        }
        if in_range { Err("{range} has no {end}".into()) } else { Ok(parts) }
    }

    /// Reads up to the first character that starts no step.
    fn path(&mut self) -> Result<Path, String> {
        let starts_word = |c: char| c.is_alphanumeric() || c == '_';
        let mut path = Vec::new();
        loop {
            // Both signs stand for the current value: in a range or filter, `$` is not the root.
            self.until(|c| !" @$".contains(c));
            if self.eat("[?(") {
                path.push(self.filter()?);
            } else if self.eat("[") {
                let inside = self.until(|c| c == ']');
                self.close("]")?;
                path.push(Step::Union(inside.split(',').map(|it| subscript(it.trim())).collect::<Result<_, _>>()?));
            } else if self.eat("..") {
                if matches!(path.last(), Some(Step::Descendants)) {
                    return Err(".. cannot follow ..".into());
                }
                path.push(Step::Descendants);
                if self.0.starts_with(starts_word) {
                    path.push(self.field());
                }
            } else if self.eat(".") {
                path.push(self.field());
            } else if let Some(quote) = ["\"", "'"].into_iter().find(|quote| self.eat(quote)) {
                let text = self.until_unescaped(|c| quote.starts_with(c));
                self.close(quote)?;
                path.push(Step::Literal(unescape(text)?.into()));
            } else if self.0.starts_with(|c| starts_word(c) || c == '+' || c == '-') {
                path.push(Step::Literal(literal(self.until(|c| !starts_word(c) && !"+-.".contains(c)))?));
            } else {
                return Ok(path);
            }
        }
    }

    fn field(&mut self) -> Step {
        match self.until_unescaped(|c| " \t\r\n.,[]$@{}".contains(c)) {
            "*" => Step::Children,
            name => Step::Field(name.replace('\\', "")),
        }
    }

    fn filter(&mut self) -> Result<Step, String> {
        let (mut quote, mut previous) = (None, ' ');
        let inside = self.until(|c| {
            match quote {
                None if c == '"' || c == '\'' => quote = Some(c),
                Some(open) if c == open && previous != '\\' => quote = None,
                _ => {}
            }
            previous = c;
            quote.is_none() && c == ')'
        });
        self.close(")]")?;
        let mut inside = Parser(inside);
        let left = whole_path(inside.until(|c| "!<>=".contains(c)))?;
        if inside.0.is_empty() {
            return Ok(Step::Having(left));
        }
        let operator = inside.until(|c| !"!<>=".contains(c));
        match OPERATORS.iter().find(|(name, _)| *name == operator) {
            Some((_, accepted)) if !inside.0.is_empty() => Ok(Step::Where(left, accepted, whole_path(inside.0)?)),
            _ => Err("a filter compares two values with ==, !=, <, <=, > or >=".into()),
        }
    }
}

fn whole_path(text: &str) -> Result<Path, String> {
    let mut parser = Parser(text);
    let path = parser.path()?;
    if parser.0.is_empty() { Ok(path) } else { Err(format!("{:?} is not supported here", parser.0)) }
}

fn subscript(text: &str) -> Result<Path, String> {
    if let Some(key) = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        return whole_path(&format!(".{key}"));
    }
    let invalid = || format!("{text:?} is not an index, a slice or a key in single quotes");
    let bound = |text: &str| (!text.is_empty()).then(|| text.parse::<i32>().map(i64::from)).transpose();
    let bounds = if text == "*" { ":" } else { text }.split(':').map(bound).collect::<Result<Vec<_>, _>>();
    Ok(vec![match bounds.map_err(|_| invalid())?[..] {
        [Some(index)] => Step::Index(index),
        [start, end] | [start, end, None] => Step::Slice { start: start.unwrap_or(0), end, stride: 1 },
        [start, end, Some(stride @ 1..)] => Step::Slice { start: start.unwrap_or(0), end, stride: stride as usize },
        _ => return Err(invalid()),
    }])
}

fn literal(word: &str) -> Result<Value, String> {
    let value = serde_json::from_str(word.strip_prefix('+').unwrap_or(word)).ok().filter(|it: &Value| !it.is_null());
    value.ok_or_else(|| format!("{word:?} is not a number or a boolean; a field starts with a dot"))
}

fn unescape(text: &str) -> Result<String, String> {
    let (mut plain, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        plain.push(match (c == '\\').then(|| chars.next()) {
            None => c,
            Some(Some('n')) => '\n',
            Some(Some('r')) => '\r',
            Some(Some('t')) => '\t',
            Some(Some(c @ ('\\' | '"' | '\''))) => c,
            Some(_) => return Err(r#"only \n, \r, \t, \\, \" and \' are supported in quotes"#.into()),
        });
    }
    Ok(plain)
}

struct Run {
    visits_left: usize,
    output: String,
}

impl Run {
    fn spend(&mut self, visits: usize) -> Option<()> {
        self.visits_left = self.visits_left.saturating_sub(visits);
        (self.visits_left > 0).then_some(())
    }

    fn parts(&mut self, parts: &[Part], current: &Value) -> Option<()> {
        for part in parts {
            match part {
                Part::Print(path) => {
                    for (index, value) in self.follow(path, &[current])?.into_iter().enumerate() {
                        self.write(if index == 0 { "" } else { " " })?;
                        self.print(value)?;
                    }
                }
                Part::Range(path, body) => {
                    let values = self.follow(path, &[current])?;
                    if values.is_empty() {
                        // kubectl tries the body on nothing, and so fails if it names a field.
                        let length = self.output.len();
                        self.parts(body, &Value::Null)?;
                        self.output.truncate(length);
                    }
                    values.into_iter().try_for_each(|value| self.parts(body, value))?;
                }
            }
        }
        Some(())
    }

    fn write(&mut self, text: &str) -> Option<()> {
        self.spend(text.len() / 16)?;
        (self.output.len() + text.len() <= MAX_OUTPUT).then(|| self.output.push_str(text))
    }

    fn print(&mut self, value: &Value) -> Option<()> {
        match value {
            Value::String(text) => self.write(text),
            Value::Number(number) if number.is_f64() => self.write(&number.as_f64()?.to_string()),
            _ => {
                let mut buffer = [0; MAX_OUTPUT];
                let mut free = &mut buffer[..];
                write!(free, "{value}").ok()?;
                let length = MAX_OUTPUT - free.len();
                str::from_utf8(&buffer[..length]).ok()?.chars().try_for_each(|c| match c {
                    // Go escapes these in JSON.
                    '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => self.write(&format!("\\u{:04x}", u32::from(c))),
                    _ => self.write(c.encode_utf8(&mut [0; 4])),
                })?;
                self.spend(length)
            }
        }
    }

    fn follow<'a>(&mut self, path: &'a [Step], from: &[&'a Value]) -> Option<Vec<&'a Value>> {
        self.spend(1 + from.len())?;
        path.iter().try_fold(from.to_vec(), |values, step| self.step(step, &values))
    }

    fn step<'a>(&mut self, step: &'a Step, from: &[&'a Value]) -> Option<Vec<&'a Value>> {
        self.spend(1 + from.len())?;
        let mut found = Vec::new();
        let present = from.iter().filter(|value| !value.is_null());
        match step {
            Step::Literal(value) => found.push(value),
            Step::Field(name) => {
                found.extend(from.iter().filter_map(|value| value.get(name)));
                if found.is_empty() && !from.is_empty() {
                    return None;
                }
            }
            Step::Children => from.iter().try_for_each(|value| self.gather(&mut found, children(value)))?,
            Step::Descendants => {
                let mut pending: Vec<_> = from.iter().rev().copied().collect();
                while let Some(value) = pending.pop() {
                    if children(value).next().is_some() || value.as_str().is_some_and(|text| !text.is_empty()) {
                        found.push(value);
                    }
                    self.gather(&mut pending, children(value).rev())?;
                }
            }
            Step::Index(index) => {
                for value in present {
                    let list = value.as_array()?;
                    found.push(list.get(position(*index, list)?)?);
                }
            }
            Step::Slice { start, end, stride } => {
                for value in present {
                    let list = value.as_array()?;
                    let range = position(*start, list)?..end.map_or(Some(list.len()), |end| position(end, list))?;
                    if range.start == range.end {
                        // kubectl skips the remaining lists too.
                        break;
                    }
                    self.gather(&mut found, list.get(range)?.iter().step_by(*stride))?;
                }
            }
            Step::Union(paths) => {
                for path in paths {
                    found.append(&mut self.follow(path, from)?);
                }
            }
            Step::Having(path) => {
                for value in from {
                    for item in value.as_array()? {
                        found.extend(self.follow(path, &[item]).filter(|it| !it.is_empty()).map(|_| item));
                        // A missing key is no error here, but running out of visits is.
                        self.spend(0)?;
                    }
                }
            }
            Step::Where(left, accepted, right) => {
                for value in from {
                    for item in value.as_array()? {
                        match (&self.follow(left, &[item])?[..], &self.follow(right, &[item])?[..]) {
                            ([], _) | ([_], []) => {}
                            ([left], [right]) => found.extend(self.compare(left, accepted, right)?.then_some(item)),
                            _ => return None,
                        }
                    }
                }
            }
        }
        Some(found)
    }

    fn gather<'a>(&mut self, into: &mut Vec<&'a Value>, mut values: impl Iterator<Item = &'a Value>) -> Option<()> {
        values.try_for_each(|value| self.spend(1).map(|()| into.push(value)))
    }

    fn compare(&mut self, left: &Value, accepted: &[Ordering], right: &Value) -> Option<bool> {
        let orders = accepted.contains(&Ordering::Less) != accepted.contains(&Ordering::Greater);
        let outcome = match (left, right) {
            (Value::String(left), Value::String(right)) => {
                self.spend(left.len().min(right.len()) / 256)?;
                left.cmp(right)
            }
            (Value::Number(left), Value::Number(right)) => match left.as_i128().zip(right.as_i128()) {
                Some((left, right)) => left.cmp(&right),
                None => left.as_f64()?.partial_cmp(&right.as_f64()?)?,
            },
            (Value::Bool(left), Value::Bool(right)) if !orders => left.cmp(right),
            _ => return None,
        };
        Some(accepted.contains(&outcome))
    }
}

fn children(value: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|fields| fields.values()))
}

/// A negative index counts from the end.
fn position(index: i64, list: &[Value]) -> Option<usize> {
    usize::try_from(if index < 0 { index + list.len() as i64 } else { index }).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn render(template: &str, root: &Value) -> Option<String> {
        Template::parse(template).unwrap().render(root)
    }

    fn status() -> Value {
        json!({
            "job": {"id": "a1", "at": 1700000000123_i64, "rate": 0.25, "done": false, "note": "<a&b>", "none": null},
            "a.b": {"c/d": "dotted"},
            "n": [10, 20, 30, 40],
            "empty": [],
            "lists": [[1, 2], [], [3]],
            "conditions": [
                {"type": "Ready", "status": "True", "age": 5, "ok": true},
                {"type": "Synced (all)", "status": "False", "age": 9, "ok": false, "why": "late"},
            ],
        })
    }

    /// The results are those of kubectl with `--allow-missing-template-keys=false`.
    #[test]
    fn agrees_with_kubectl() {
        for (template, expected) in [
            ("plain", Some("plain")),
            ("id={ .job.id }, {$.job.at}}", Some("id=a1, 1700000000123}")),
            ("{.job.rate} {.job.done} {.job.none} {.job.note}", Some("0.25 false null <a&b>")),
            (
                "{.job}",
                Some(
                    r#"{"at":1700000000123,"done":false,"id":"a1","none":null,"note":"\u003ca\u0026b\u003e","rate":0.25}"#,
                ),
            ),
            ("{.n}{.empty}", Some("[10,20,30,40][]")),
            (r"{.a\.b.c/d}", Some("dotted")),
            (r"{['a\.b']['c/d']}", Some("dotted")),
            ("{['a.b']}", None),
            ("{['job.id']}", Some("a1")),
            ("{.job['id', 'at']}", Some("a1 1700000000123")),
            ("{.job['id','lost']}", None),
            ("x{.job.lost}", None),
            ("x{.job.id.more}", None),
            ("x{.}", None),
            ("{.n[0]} {.n[-1]} {.n[2,0]}", Some("10 40 30 10")),
            ("x{.n[4]}", None),
            ("x{.n[-5]}", None),
            ("x{.job[0]}", None),
            ("x{.job.none[0]}", Some("x")),
            ("{.n[1:3]}|{.n[-2:]}|{.n[:-1]}|{.n[::2]}|{.n[2:2]}", Some("20 30|30 40|10 20 30|10 30|")),
            ("x{.n[1:9]}", None),
            ("x{.n[3:1]}", None),
            (r"{.n[*]}|{.n.*}|{.a\.b.*}", Some("10 20 30 40|10 20 30 40|dotted")),
            ("{.empty[*]}", None),
            ("x{.empty[*].id}", Some("x")),
            ("x{.job[*]}", None),
            ("{.lists[*][*]}", Some("1 2")),
            ("{..why} {.conditions..type}", Some("late Ready Synced (all)")),
            ("x{..lost}", None),
            ("{.conditions[*].why}", Some("late")),
            ("{.conditions[*]['type','age']}", Some("Ready Synced (all) 5 9")),
            (r#"{.conditions[?(@.type=="Ready")].status}"#, Some("True")),
            ("{.conditions[?(@.type == 'Synced (all)')].age}", Some("9")),
            (r#"{.conditions[?(@.type!="Ready")].age}"#, Some("9")),
            (r#"x{.conditions[?(@.type=="Lost")].age}"#, Some("x")),
            ("{.conditions[?(@.ok==true)].age}", Some("5")),
            ("{.conditions[?(@.why)].age}", Some("9")),
            ("{.conditions[?(@.status<@.type)].age}", Some("9")),
            ("{.n[?(@>20)]}|{.n[?(@>=20)]}|{.n[?(@<20)]}|{.n[?(@<=20)]}", Some("30 40|20 30 40|10|10 20")),
            (r#"x{.conditions[?(@.why=="late")].age}"#, None),
            (r#"x{.conditions[?(@.age=="5")].age}"#, None),
            ("x{.conditions[?(@.ok<true)].age}", None),
            ("x{.job[?(@.id)]}", None),
            (r#"{"{"}{'it\'s'}{"\t}"}"#, Some("{it's\t}")),
            ("{range .conditions[*]}{.type}={$.age};{end}.", Some("Ready=5;Synced (all)=9;.")),
            ("{range .lists[*]}({range [*]}{@},{end}){end}", Some("(1,2,)()(3,)")),
            ("x{range .empty[*]}y{end}z", Some("xz")),
            ("x{range .empty[*]}{.id}{end}", None),
        ] {
            assert_eq!(render(template, &status()).as_deref(), expected, "{template}");
        }
    }

    #[test]
    fn whole_and_fractional_numbers_are_alike() {
        let root = json!([2e6, 1, u64::MAX]);
        assert_eq!(render("{[?(@>1.5)]}", &root).unwrap(), "2000000 18446744073709551615");
    }

    #[test]
    fn what_is_not_supported_is_refused() {
        for template in [
            "{.a",
            "{a}",
            "{.a[}",
            "{.a[\"b\"]}",
            "{.a[::0]}",
            "{....a}",
            "{end}",
            "{range .a[*]}{.b}",
            "{.a[?(@.b=~'c')]}",
            "{.a[?(@.b==1 && @.c==2)]}",
            "{.a[?(@.b[?(@.c)])]}",
            r#"{"\x41"}"#,
            &"a".repeat(1025),
        ] {
            assert!(Template::parse(template).is_err(), "{template}");
        }
    }

    #[test]
    fn output_and_work_are_bounded() {
        let text = |length| json!({"a": "x".repeat(length)});
        assert_eq!([4096, 4097].map(|length| render("{.a}", &text(length)).is_some()), [true, false]);
        assert_eq!(render("{@}", &text(4096)), None);

        let deep = (0..100).fold(json!(vec![0; 1000]), |inner, _| json!([inner]));
        for template in [
            format!("x{{range {}}}{{end}}", "[0,0,0,0]".repeat(100)),
            format!("x{}{}", "{range ..}".repeat(60), "{end}".repeat(60)),
            format!("x{{[?(@{}.a)]}}", "..[*]".repeat(100)),
        ] {
            assert_eq!(render(&template, &deep), None, "{template}");
        }
    }
}
