//! Health rules in CEL, with the object as `self`.
//!
//! Anyone who can make a binding can write one, and it runs on the planning thread, so it has limits:
//!
//! - A rule has at most 2048 bytes and nests at most 20 levels deep. Each field, call and operator is a level.
//! - A check has 20,000 steps. An operand costs one for each value in it and for each 32 bytes of text; a list or
//!   map that is only indexed or measured costs nothing more. A loop costs the size of its body for each item.
//! - A pattern for `matches` has at most 256 bytes and compiles to at most 8 KiB. It costs that size times the
//!   length of the text. Its classes and case folding know ASCII only.
//!
//! The interpreter counts only iterations, and one iteration can copy the whole object. So each operand is wrapped
//! in a call that pays for it before it is used. No clock is involved: a busy controller gives the same answer.

use super::printable;
use cel::{
    Context, Env, ExecutionError, FunctionContext, IdedExpr,
    common::{
        ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators},
        types::{CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelOptional},
        types::{CelString, CelUInt},
        value::{CowVal, Val},
    },
    parser::PrattParser,
};
use regex_lite::{Regex, RegexBuilder};
use serde_json::Value;
use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
};

const MAX_TEXT: usize = 2048;
/// In a debug build the interpreter takes 70 KiB of stack for each level, and a thread has 2 MiB.
const MAX_DEPTH: u16 = 20;
const MAX_STEPS: usize = 20_000;
const BYTES_PER_STEP: usize = 32;
const MAX_PATTERN: usize = 256;
/// Tried in turn, since the library does not tell how large a compiled pattern is.
const PATTERN_SIZES: [usize; 3] = [512, 2048, 8192];
const TYPES: [&str; 10] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

// The calls that are put into a rule. Its author cannot spell them.
/// An operand that may be copied or compared. A second argument is a further price for each of its items.
const WHOLE: &str = "@whole";
/// An operand that is only indexed or measured.
const INSIDE: &str = "@inside";
/// The operand of `duration`, whose parser takes about a step for each byte.
const PARSED: &str = "@parsed";
/// The crate's own `matches` takes patterns of any size.
const MATCHES: &str = "@matches";

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

#[derive(Clone, Debug)]
pub struct Rule {
    /// A hash of the text.
    pub id: u64,
    text: Box<str>,
    metered: IdedExpr,
}

impl Rule {
    pub fn compile(text: &str) -> Result<Self, String> {
        if text.len() > MAX_TEXT {
            return Err(format!("a rule may have at most {MAX_TEXT} bytes"));
        }
        let metered = guarded(|| {
            // The default parser is far slower, and needs much more stack for each level.
            let parser = PrattParser::new().max_recursion_depth(MAX_DEPTH).enable_optional_syntax(true);
            let mut expr = parser.enable_ident_escape_syntax(true).parse(text).map_err(|all| {
                if all.errors.iter().any(|it| it.msg.starts_with("expression recursion limit")) {
                    return too_deep();
                }
                let first = all.errors.iter().find(|it| it.pos.0 > 0);
                first.map(|it| format!("line {}, column {}: {}", it.pos.0, it.pos.1, it.msg)).unwrap_or_default()
            })?;
            operand(&mut expr, INSIDE, &["self"], 0)?;
            Ok(expr)
        })?;
        Ok(Self { id: BuildHasherDefault::<DefaultHasher>::new().hash_one(text), text: text.into(), metered })
    }

    /// Errors never quote the object's values, which may be secret.
    pub fn check(&self, object: &Value) -> Result<bool, String> {
        guarded(|| {
            let meter = Arc::new(Meter::default());
            let mut context = Context::with_env(ENV.clone());
            for name in [WHOLE, INSIDE, PARSED, MATCHES] {
                let meter = meter.clone();
                let function: Function = Box::new(move |call| meter.call(call));
                context.add_function(name, function).map_err(|error| error.to_string())?;
            }
            context.add_variable_as_val("self", convert(object));
            let result = cel::Value::resolve_val(&self.metered, &context);
            // `||` and `exists` can swallow the meter's error.
            meter.spend(0).ok_or_else(|| format!("the rule needs more than {MAX_STEPS} steps on this object"))?;
            let result = result.map_err(|error| self.explain(&error))?;
            let verdict = result.downcast_ref::<CelBool>().map(|verdict| *verdict.inner());
            verdict.ok_or_else(|| format!("the rule must give a bool, not {}", result.get_type().name()))
        })
    }

    /// The crate's own messages quote values.
    fn explain(&self, error: &ExecutionError) -> String {
        match error {
            // A key can be computed from the object.
            ExecutionError::NoSuchKey(key) if self.text.contains(key.as_str()) => format!("no such key: {key}"),
            ExecutionError::NoSuchKey(_) => "no such key".into(),
            ExecutionError::NoSuchOverload(types) => types.to_string(),
            ExecutionError::FunctionError { function, message } if function == MATCHES => message.clone(),
            ExecutionError::FunctionError { function, .. } => format!("{function}() cannot take its argument"),
            ExecutionError::IndexOutOfBounds(_) => "an index is out of range".into(),
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => "division by zero".into(),
            ExecutionError::Overflow(..) => "a result is out of range".into(),
            ExecutionError::DuplicateKey(_) => "a map has the same key twice".into(),
            _ => "a value has the wrong type".into(),
        }
    }
}

fn too_deep() -> String {
    format!("a rule may nest at most {MAX_DEPTH} levels deep")
}

/// A panic in the crate must not end the planning thread.
fn guarded<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("the CEL interpreter failed".into()));
    result.map_err(|error| printable(&error))
}

/// Has `expr` pay at `rate` before it is used. Returns its size in steps.
fn operand(expr: &mut IdedExpr, rate: &str, scope: &[&str], depth: u16) -> Result<usize, String> {
    let size = instrument(expr, scope, depth + 1)?;
    if !builds_result(expr) && (rate == PARSED || !matches!(expr.expr, Expr::Literal(_))) {
        wrap(expr, rate, None);
    }
    Ok(size)
}

fn wrap(expr: &mut IdedExpr, rate: &str, per_item: Option<usize>) {
    let price = per_item.map(|steps| IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::Int((steps as i64).into())) });
    let args = [mem::take(expr)].into_iter().chain(price).collect();
    expr.expr = Expr::Call(CallExpr { func_name: rate.into(), target: None, args });
}

/// Whether this is a loop's accumulator or adds to it. The interpreter appends in place only if these keep their shape.
fn builds_result(expr: &IdedExpr) -> bool {
    match &expr.expr {
        Expr::Ident(name) => name.starts_with('@'),
        Expr::Call(call) => call.func_name == operators::ADD && call.args.first().is_some_and(builds_result),
        _ => false,
    }
}

/// Checks the names and depth of `expr`, and meters its operands. Returns its size in steps.
fn instrument(expr: &mut IdedExpr, scope: &[&str], depth: u16) -> Result<usize, String> {
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    let appends = builds_result(expr);
    let whole = |expr| operand(expr, WHOLE, scope, depth);
    let parts = match &mut expr.expr {
        Expr::Literal(literal) => bytes(literal.to_val().as_ref()) / BYTES_PER_STEP,
        Expr::Ident(name) if name.starts_with('@') || [scope, &TYPES].concat().contains(&name.as_str()) => {
            name.len() / BYTES_PER_STEP
        }
        Expr::Ident(name) => return Err(format!("{name} is unknown: the object is self")),
        Expr::Select(select) => {
            select.field.len() / BYTES_PER_STEP + operand(&mut select.operand, INSIDE, scope, depth)?
        }
        Expr::List(list) => list.elements.iter_mut().map(whole).sum::<Result<_, _>>()?,
        Expr::Map(map) => {
            let entries = map.entries.iter_mut().filter_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => Some([&mut entry.key, &mut entry.value]),
                EntryExpr::StructField(_) => None,
            });
            entries.flatten().map(whole).sum::<Result<_, _>>()?
        }
        Expr::Call(call) if appends => {
            call.args.iter_mut().map(|arg| instrument(arg, scope, depth)).sum::<Result<_, _>>()?
        }
        Expr::Call(call) => instrument_call(call, scope, depth)?,
        Expr::Comprehension(each) => {
            let inner = [scope, &[each.iter_var.as_str()]].concat();
            let body = instrument(&mut each.loop_step, &inner, depth + 1)?;
            let range = instrument(&mut each.iter_range, scope, depth + 1)?;
            // Paid ahead, because an error in the body skips the meters above it. The loop's own test takes 3 steps.
            wrap(&mut each.iter_range, WHOLE, Some(body + 3));
            range + 3
        }
        Expr::Struct(_) | Expr::Unspecified => return Err("messages are not supported".into()),
    };
    Ok(1 + parts)
}

fn instrument_call(call: &mut CallExpr, scope: &[&str], depth: u16) -> Result<usize, String> {
    let name = call.func_name.as_str();
    let first_rate = match name {
        operators::INDEX | "size" => INSIDE,
        "duration" => PARSED,
        _ => WHOLE,
    };
    if name == "matches" {
        call.args.splice(..0, call.target.take().map(|target| *target));
        if let Some(IdedExpr { expr: Expr::Literal(LiteralValue::String(text)), .. }) = call.args.get(1) {
            pattern(text)?;
        }
        call.func_name = MATCHES.into();
    } else if !is_operator(name) && ENV.function(name).is_none() {
        return Err(format!("the function {name} is not supported"));
    }
    let operands = call.target.as_deref_mut().into_iter().chain(&mut call.args).enumerate();
    operands.map(|(index, it)| operand(it, if index == 0 { first_rate } else { WHOLE }, scope, depth)).sum()
}

fn is_operator(name: &str) -> bool {
    name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.')
}

/// The compiled pattern, and a bound on its size.
fn pattern(text: &str) -> Result<(Regex, usize), String> {
    let build = |size| Some((RegexBuilder::new(text).size_limit(size).nest_limit(16).build().ok()?, size));
    let built = (text.len() <= MAX_PATTERN).then(|| PATTERN_SIZES.into_iter().find_map(build)).flatten();
    built.ok_or_else(|| format!("a pattern must be valid, have at most {MAX_PATTERN} bytes and compile to 8 KiB"))
}

type Outcome<'c, 'v> = Result<CowVal<'c, 'v>, ExecutionError>;
type Function = Box<dyn for<'c, 'v> Fn(&mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> + Send + Sync>;

/// The steps that one check has spent.
#[derive(Default)]
struct Meter(AtomicUsize);

impl Meter {
    fn spend(&self, steps: usize) -> Option<()> {
        let steps = steps.min(MAX_STEPS + 1);
        (self.0.fetch_add(steps, Ordering::Relaxed) + steps <= MAX_STEPS).then_some(())
    }

    fn call<'c, 'v>(&self, call: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
        if call.name == MATCHES {
            return self.matches(&call.args).map(|found| CowVal::owned(CelBool::from(found)));
        }
        let mut args = mem::take(&mut call.args).into_iter();
        let value = args.next().ok_or(ExecutionError::MissingArgumentOrTarget)?;
        let per_item = args.next().and_then(|it| it.downcast_ref::<CelInt>().map(|steps| *steps.inner() as usize));
        let items = per_item.and(value.as_sizer()).map_or(0, |it| *it.size().inner() as usize);
        let paid = match call.name {
            // An optional is not spared, because selecting from it makes a copy.
            INSIDE if value.downcast_ref::<CelList>().is_some() || value.downcast_ref::<CelMap>().is_some() => Some(()),
            PARSED => self.spend(bytes(value.as_ref())).and_then(|()| self.weigh(value.as_ref())),
            _ => self.weigh(value.as_ref()),
        };
        paid.and(self.spend(items * per_item.unwrap_or(0))).map(|()| value).ok_or(ExecutionError::Interrupted)
    }

    fn weigh(&self, value: &dyn Val) -> Option<()> {
        self.spend(1 + bytes(value) / BYTES_PER_STEP)?;
        if let Some(list) = value.downcast_ref::<CelList>() {
            list.inner().iter().try_for_each(|item| self.weigh(item.as_ref()))
        } else if let Some(map) = value.downcast_ref::<CelMap>() {
            map.inner().iter().try_for_each(|(key, item)| self.weigh(key.inner()).and(self.weigh(item.as_ref())))
        } else {
            value.downcast_ref::<CelOptional>().and_then(CelOptional::inner).map_or(Some(()), |it| self.weigh(it))
        }
    }

    fn matches(&self, args: &[CowVal]) -> Result<bool, ExecutionError> {
        let failed = |message: &str| ExecutionError::function_error(MATCHES, message);
        let texts: Vec<_> = args.iter().map(|arg| arg.downcast_ref::<CelString>()).collect();
        let [Some(text), Some(source)] = texts[..] else { return Err(failed("matches() takes two strings")) };
        self.spend(20 + source.len()).ok_or(ExecutionError::Interrupted)?;
        let built = pattern(source);
        // A step is about the time that 512 bytes of pattern take on one byte of text. Compiling is like 64 more bytes.
        let steps = built.as_ref().map_or(MAX_STEPS / 10, |(_, size)| (text.len() + 64) * size / 512);
        self.spend(steps).ok_or(ExecutionError::Interrupted)?;
        Ok(built.map_err(|problem| failed(&problem))?.0.is_match(text))
    }
}

fn bytes(value: &dyn Val) -> usize {
    let text = value.downcast_ref::<CelString>().map(|text| text.inner().len());
    text.or_else(|| value.downcast_ref::<CelBytes>().map(|bytes| bytes.inner().len())).unwrap_or(0)
}

/// Borrows the object's text. The crate's own conversion would copy it, and make positive integers unsigned.
fn convert(value: &Value) -> Box<dyn Val + '_> {
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(flag) => Box::new(CelBool::from(*flag)),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(int), _) => Box::new(CelInt::from(int)),
            (_, Some(uint)) => Box::new(CelUInt::from(uint)),
            _ => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Value::String(text) => Box::new(CelString::from(text.as_str())),
        Value::Array(items) => Box::new(CelList::from(items.iter().map(convert).collect::<Vec<_>>())),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, field)| (CelMapKey::from(name.as_str()), convert(field)));
            Box::new(CelMap::from(fields.collect::<HashMap<_, _>>()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn object() -> Value {
        json!({
            "metadata": {"generation": 7, "annotations": {"a.b/c": "1"}},
            "spec": {"replicas": 3, "token": "hunter2"},
            "status": {
                "jobStatus": {"state": "RUNNING"},
                "observedGeneration": "7",
                "readyReplicas": 3,
                "load": 0.5,
                "since": "2030-01-01T10:00:00Z",
                "conditions": [{"type": "Synced"}, {"type": "Ready", "status": "True"}],
            },
            "text": "x".repeat(1 << 20),
            "line": "x".repeat(10_000),
            "long": vec![0; 50_000],
            "short": vec![0; 300],
        })
    }

    #[test]
    fn ordinary_rules_work_however_large_the_rest_of_the_object_is() {
        let object = object();
        for (text, expected) in [
            ("self.status.jobStatus.state == 'RUNNING'", true),
            ("has(self.status) && self.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')", true),
            ("self.status.observedGeneration == string(self.metadata.generation)", true),
            ("self.status.readyReplicas >= self.spec.replicas", true),
            ("self.status.readyReplicas - 1 > self.spec.replicas / 2 && type(self.spec.replicas) == int", true),
            ("self.status.load < 1 && self.metadata.annotations['a.b/c'] in ['1', '2']", true),
            ("has(self.status.error) ? true : !has(self.status)", false),
            ("self.status.?error.?code.orValue(0) == -1", false),
            ("self.status.conditions.filter(c, has(c.status)).map(c, c.type) == ['Ready']", true),
            ("self.status.conditions.exists_one(c, c.type.startsWith('S'))", true),
            (r"self.status.jobStatus.state.matches('^(RUN|FINISH)\\w+$')", true),
            ("timestamp(self.status.since) + duration('1h') > timestamp('2030-01-01T10:30:00Z')", true),
            ("size(self.long) == 50000 && self.long[9] == 0 && self.short.map(n, n + 1).all(n, n == 1)", true),
            (&vec!["self.spec.replicas == 1"; 70].join(" || "), false),
        ] {
            assert_eq!(Rule::compile(text).and_then(|rule| rule.check(&object)), Ok(expected), "{text}");
        }
    }

    #[test]
    fn costly_rules_run_out_of_steps() {
        let object = object();
        for text in [
            "self.long.all(a, true)",
            "self.short.all(a, self.short.all(b, a.lost))",
            "self.short.all(a, self.line + self.line != '')",
            "self.short.exists(a, self == self) || true",
            "self.short.all(a, has(self.?long.b))",
            "self.text.contains('y')",
            "self.line.matches('(x|xx){1,20}y')",
            "self.short.all(a, !''.matches('x{200}'))",
            "self.short.all(a, duration(self.line) > duration('1s'))",
            &format!("['{}']{} == []", "x".repeat(99), ".map(a, a + a)".repeat(14)),
            &format!("[[1]]{} == []", ".map(a, [a, a, a, a])".repeat(12)),
            &format!("{}true{}", "[1, 2, 3, 4, 5, 6].all(a, ".repeat(8), ")".repeat(8)),
        ] {
            let error = Rule::compile(text).unwrap().check(&object).unwrap_err();
            assert_eq!(error, "the rule needs more than 20000 steps on this object", "{text}");
        }
    }

    #[test]
    fn no_nesting_overflows_the_stack() {
        let nests = [("(", ")"), ("[", "]"), ("{1:", "}"), ("dyn(", ")"), ("[1].all(a,", ")"), ("!(", ")"), ("(", "")];
        let chains = [("-", ""), ("!", ""), ("1?1:", ""), ("", "+1"), ("", ".a"), ("", "[0]"), ("", ".map(a,a)")];
        for (open, close) in nests.into_iter().chain(chains) {
            for levels in (1..40).chain([(MAX_TEXT - 4) / (open.len() + close.len())]) {
                if let Ok(rule) = Rule::compile(&format!("{}self{}", open.repeat(levels), close.repeat(levels))) {
                    assert_ne!(rule.check(&json!(true)), Err("the CEL interpreter failed".into()));
                }
            }
        }
    }

    #[test]
    fn a_bad_rule_is_refused_in_one_line() {
        for (text, expected) in [
            ("self.a ==\n\u{1b}", "line 2, column 1"),
            ("", "Syntax error"),
            ("status.ready", "status is unknown: the object is self"),
            ("self.a.split(',') == []", "the function split is not supported"),
            ("self.a.matches('(a{99}){99}')", "compile to 8 KiB"),
            (&format!("self{}", ".a".repeat(20)), "at most 20 levels"),
            (&format!("{}1{}", "[".repeat(99), "]".repeat(99)), "at most 20 levels"),
            (&" ".repeat(2049), "at most 2048 bytes"),
        ] {
            let error = Rule::compile(text).unwrap_err();
            assert!(error.contains(expected) && !error.contains(char::is_control), "{error}");
        }
    }

    #[test]
    fn errors_quote_no_value() {
        let object = object();
        for (text, expected) in [
            ("self.status.lost", "no such key: lost"),
            ("self.status[self.spec.token]", "no such key"),
            ("self.spec.token", "the rule must give a bool, not string"),
            ("self.spec.token + 1 == 2", "a value has the wrong type"),
            ("self.spec.token < 1", "found no matching overload for '_<_' applied to '(string, int)'"),
            ("int(self.spec.token) == 1", "int() cannot take its argument"),
            ("self.spec.replicas / 0 == 1", "division by zero"),
        ] {
            assert_eq!(Rule::compile(text).unwrap().check(&object), Err(expected.into()), "{text}");
        }
    }

    #[test]
    fn a_rule_can_be_shared_and_is_known_by_its_text() {
        let [a, again, b] = ["true", "true", "false"].map(|text| Arc::new(Rule::compile(text).unwrap()));
        let id = std::thread::spawn(move || a.id).join().unwrap();
        assert!(id == again.id && id != b.id);
    }
}
