//! Parses an expression, and refuses one whose types could never match.
//!
//! The operators, from the lowest precedence: `||`; `&&`; comparisons and `in`; `+` and `-`; `*` and `%`; `!` and
//! `-`; fields, items and methods.

use regex_lite::RegexBuilder;

use super::json::Name;
use super::lexer::{Token, tokens};
use super::value::Value;
use super::{Expr, Function, Join, Operator, ParseError, eval};

/// These limits bound the stack, and how many times one record is scanned.
const MAX_DEPTH: usize = 24;
const MAX_STEPS: usize = 200;
const MAX_PATTERNS: usize = 4;
const MAX_PATTERN_BYTES: usize = 32 << 10;

const LEVELS: [&[(&str, Operator)]; 3] = [
    &[
        ("==", Operator::Equal),
        ("!=", Operator::Unequal),
        ("<", Operator::Less),
        ("<=", Operator::AtMost),
        (">", Operator::Greater),
        (">=", Operator::AtLeast),
        ("in", Operator::In),
    ],
    &[("+", Operator::Add), ("-", Operator::Subtract)],
    &[("*", Operator::Multiply), ("%", Operator::Remainder)],
];

type Parsed<T = Term> = Result<T, ParseError>;

/// A term's type, as far as that is known without a record.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Bool,
    Number,
    Text,
    /// A part of the value, or null.
    Any,
}

struct Term {
    at: usize,
    kind: Kind,
    expr: Expr,
}

struct Parser<'a> {
    /// In reverse order, so that `pop` takes the next.
    tokens: Vec<(usize, Token<'a>)>,
    depth: usize,
    steps: usize,
    patterns: usize,
}

pub fn parse(text: &str) -> Parsed<Expr> {
    let mut parser = Parser { tokens: tokens(text)?, depth: 0, steps: 0, patterns: 0 };
    parser.tokens.reverse();
    let whole = parser.nested()?;
    if parser.tokens.len() > 1 {
        return wrong(parser.at(), "an operator such as == or && should be here");
    }
    whole.of_kind(Kind::Bool)
}

fn wrong<T>(at: usize, why: impl Into<String>) -> Parsed<T> {
    Err(ParseError(at, why.into()))
}

impl Term {
    fn constant(at: usize, value: Value<'static>) -> Term {
        let kind = match value {
            Value::Bool(_) => Kind::Bool,
            Value::Int(_) | Value::Float(_) => Kind::Number,
            Value::Text(_) => Kind::Text,
            Value::Null | Value::Json(_) => Kind::Any,
        };
        Term { at, kind, expr: Expr::Constant(value) }
    }

    fn of_kind(self, wanted: Kind) -> Parsed<Expr> {
        let name = |kind| {
            ["a condition", "a number or a time", "a string", "a part of `value`"][kind as usize]
        };
        if self.kind == wanted || self.kind == Kind::Any {
            return Ok(self.expr);
        }
        wrong(self.at, format!("this is {}, where {} is needed", name(self.kind), name(wanted)))
    }

    fn into_constant(self) -> Parsed<Value<'static>> {
        let Expr::Constant(value) = self.expr else {
            return wrong(self.at, "a plain string or number should be here");
        };
        Ok(value)
    }

    fn into_text(self) -> Parsed<String> {
        let at = self.at;
        let text = self.into_constant()?.text().map(str::to_owned);
        text.map_or_else(|| wrong(at, "a string should be here"), Ok)
    }

    fn is_null(&self) -> bool {
        matches!(self.expr, Expr::Constant(Value::Null))
    }

    fn combine(self, operator: Operator, right: Term) -> Parsed {
        use Operator::*;
        let at = self.at;
        let (sides, kind) = match operator {
            Equal | Unequal if self.is_null() || right.is_null() => {
                let other = if self.is_null() { right } else { self };
                let is_null = Expr::Call(Function::IsNull, other.expr.into());
                let expr = if operator == Equal { is_null } else { Expr::Not(is_null.into()) };
                return Ok(Term { at, kind: Kind::Bool, expr });
            }
            Add | Subtract | Multiply | Remainder => {
                ([self.of_kind(Kind::Number)?, right.of_kind(Kind::Number)?], Kind::Number)
            }
            StartsWith | EndsWith | Contains => {
                ([self.of_kind(Kind::Text)?, right.of_kind(Kind::Text)?], Kind::Bool)
            }
            In => ([self.expr, right.of_kind(Kind::Any)?], Kind::Bool),
            _ if self.kind == Kind::Any => ([self.expr, right.expr], Kind::Bool),
            _ => ([self.expr, right.of_kind(self.kind)?], Kind::Bool),
        };
        if let [Expr::Constant(left), Expr::Constant(right)] = &sides
            && let Some(value) = eval::operate(operator, left, right)
        {
            return Ok(Term::constant(at, value));
        }
        Ok(Term { at, kind, expr: Expr::Binary(operator, sides.into()) })
    }

    fn call(self, at: usize, function: Function) -> Parsed {
        let inner = match (function, &self.expr) {
            (_, Expr::Constant(given)) => {
                let why = match function {
                    Function::Timestamp => "this is no time such as \"2013-01-05T10:00:00Z\"",
                    Function::Duration => "this is no duration such as \"1h30m\"",
                    _ => "the function cannot take this",
                };
                let Some(value) = eval::call(function, given) else { return wrong(self.at, why) };
                return Ok(Term::constant(at, value));
            }
            (Function::Int | Function::Double, _) => self.expr,
            _ => self.of_kind(Kind::Text)?,
        };
        Ok(Term { at, kind: Kind::Number, expr: Expr::Call(function, inner.into()) })
    }
}

impl<'a> Parser<'a> {
    fn at(&self) -> usize {
        self.tokens.last().expect("the end is never taken").0
    }

    fn take(&mut self, word: &str) -> bool {
        self.tokens.pop_if(|(_, token)| matches!(token, Token::Word(it) if *it == word)).is_some()
    }

    fn expect(&mut self, sign: &str) -> Parsed<()> {
        if self.take(sign) { Ok(()) } else { wrong(self.at(), format!("a {sign} should be here")) }
    }

    fn name(&mut self) -> Option<&'a str> {
        let &(_, Token::Word(name)) = self.tokens.last()? else { return None };
        name.starts_with(|c: char| c.is_alphabetic() || c == '_')
            .then(|| self.tokens.pop().map(|_| name))?
    }

    fn step(&mut self) -> Parsed<()> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            let why = format!("a filter has at most {MAX_STEPS} names and operators");
            return wrong(self.at(), why);
        }
        Ok(())
    }

    fn deeper(&mut self, read: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_DEPTH {
            return wrong(self.at(), format!("a filter nests at most {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        let term = read(self);
        self.depth -= 1;
        term
    }

    fn nested(&mut self) -> Parsed {
        self.deeper(|it| it.chain(Join::Or))
    }

    fn nested_until(&mut self, closing: &str) -> Parsed {
        let term = self.nested()?;
        self.expect(closing).map(|()| term)
    }

    fn chain(&mut self, join: Join) -> Parsed {
        let part =
            |it: &mut Self| if join == Join::Or { it.chain(Join::And) } else { it.binary(0) };
        let (at, mut terms) = (self.at(), vec![part(self)?]);
        while self.take(if join == Join::Or { "||" } else { "&&" }) {
            terms.push(part(self)?);
        }
        if terms.len() == 1 {
            return Ok(terms.remove(0));
        }
        let all = terms.into_iter().map(|it| it.of_kind(Kind::Bool)).collect::<Parsed<_>>()?;
        Ok(Term { at, kind: Kind::Bool, expr: Expr::Chain(join, all) })
    }

    fn binary(&mut self, level: usize) -> Parsed {
        let Some(operators) = LEVELS.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        while let Some(&(_, operator)) = operators.iter().find(|(sign, _)| self.take(sign)) {
            self.step()?;
            left = match operator {
                Operator::In if self.take("[") => self.list(left)?,
                Operator::In if self.take("headers") => {
                    let (at, header) = (left.at, Expr::Header(left.into_text()?));
                    Term { at, kind: Kind::Bool, expr: Expr::Has(header.into()) }
                }
                _ => left.combine(operator, self.binary(level + 1)?)?,
            };
        }
        Ok(left)
    }

    fn list(&mut self, Term { at, kind, expr }: Term) -> Parsed {
        let mut all = Vec::new();
        while !self.take("]") {
            let mut item = self.nested()?;
            if kind != Kind::Any {
                item = Term { at: item.at, kind, expr: item.of_kind(kind)? };
            }
            all.push(item.into_constant()?);
            if !self.take(",") {
                self.expect("]")?;
                break;
            }
        }
        Ok(Term { at, kind: Kind::Bool, expr: Expr::InList(expr.into(), all) })
    }

    fn unary(&mut self) -> Parsed {
        let at = self.at();
        if self.take("!") {
            let expr = self.deeper(Self::unary)?.of_kind(Kind::Bool)?;
            return Ok(Term { at, kind: Kind::Bool, expr: Expr::Not(expr.into()) });
        }
        if self.take("-") {
            return Term::constant(at, Value::Int(0))
                .combine(Operator::Subtract, self.deeper(Self::unary)?);
        }
        let mut term = self.primary()?;
        loop {
            term = if self.take(".") {
                self.member(term)?
            } else if self.take("[") {
                self.index(term)?
            } else {
                return Ok(term);
            };
            self.step()?;
        }
    }

    fn index(&mut self, of: Term) -> Parsed {
        let (at, of, index) = (of.at, of.of_kind(Kind::Any)?.into(), self.nested_until("]")?);
        let expr = match index.expr {
            Expr::Constant(Value::Int(index)) if let Ok(index) = index.try_into() => {
                Expr::Item(of, index)
            }
            _ => Expr::Field(of, Name::new(index.into_text()?)),
        };
        Ok(Term { at, kind: Kind::Any, expr })
    }

    fn member(&mut self, of: Term) -> Parsed {
        let (at, name_at) = (of.at, self.at());
        let Some(name) = self.name() else {
            return wrong(name_at, "a field's name should be here");
        };
        if !self.take("(") {
            let expr = Expr::Field(of.of_kind(Kind::Any)?.into(), Name::new(name.to_owned()));
            return Ok(Term { at, kind: Kind::Any, expr });
        }
        match name {
            "startsWith" => of.combine(Operator::StartsWith, self.nested_until(")")?),
            "endsWith" => of.combine(Operator::EndsWith, self.nested_until(")")?),
            "contains" => of.combine(Operator::Contains, self.nested_until(")")?),
            "size" => self.expect(")").and_then(|()| of.call(at, Function::Size)),
            "matches" if self.patterns == MAX_PATTERNS => {
                wrong(name_at, format!("a filter has at most {MAX_PATTERNS} patterns"))
            }
            "matches" => {
                self.patterns += 1;
                let (pattern_at, pattern) = (self.at(), self.nested_until(")")?.into_text()?);
                let pattern = RegexBuilder::new(&pattern).size_limit(MAX_PATTERN_BYTES).build();
                let pattern = pattern.or_else(|why| {
                    wrong(pattern_at, format!("this pattern cannot be used: {why}"))
                })?;
                let expr = Expr::Matches(of.of_kind(Kind::Text)?.into(), pattern);
                Ok(Term { at, kind: Kind::Bool, expr })
            }
            _ => wrong(name_at, "the methods are startsWith, endsWith, contains, matches and size"),
        }
    }

    fn primary(&mut self) -> Parsed {
        let at = self.at();
        let constant = self.tokens.pop_if(|(_, it)| matches!(it, Token::Constant(_)));
        if let Some((_, Token::Constant(value))) = constant {
            return Ok(Term::constant(at, value));
        }
        if self.take("(") {
            return Ok(Term { at, ..self.nested_until(")")? });
        }
        let Some(name) = self.name() else {
            return wrong(at, "a name, a string or a number should be here");
        };
        self.step()?;
        let (kind, expr) = match name {
            _ if self.take("(") => return self.function(at, name),
            "topic" => (Kind::Text, Expr::Topic),
            "key" => (Kind::Text, Expr::Key),
            "value" => (Kind::Any, Expr::Value),
            "text" => (Kind::Text, Expr::Text),
            "event_time" => (Kind::Number, Expr::EventTime),
            "append_time" => (Kind::Number, Expr::AppendTime),
            "headers" if self.take("[") => {
                (Kind::Text, Expr::Header(self.nested_until("]")?.into_text()?))
            }
            "headers" => match self.take(".").then(|| self.name()).flatten() {
                Some(name) => (Kind::Text, Expr::Header(name.to_owned())),
                None => {
                    return wrong(at, "one header is written headers.name or headers[\"name\"]");
                }
            },
            _ => {
                let names = "key, value, text, headers, topic, event_time and append_time";
                let hint = format!("a field is written value.{name}, and a string \"{name}\"");
                return wrong(at, format!("the names are {names}; {hint}"));
            }
        };
        Ok(Term { at, kind, expr })
    }

    fn function(&mut self, at: usize, name: &str) -> Parsed {
        let function = match name {
            "size" => Function::Size,
            "int" => Function::Int,
            "double" => Function::Double,
            "timestamp" => Function::Timestamp,
            "duration" => Function::Duration,
            "has" => {
                let part = self.nested_until(")")?;
                if !matches!(part.expr, Expr::Field(..) | Expr::Header(_)) {
                    return wrong(part.at, "`has` takes a field or a header");
                }
                return Ok(Term { at, kind: Kind::Bool, expr: Expr::Has(part.expr.into()) });
            }
            _ => {
                let why = "the functions are has, size, int, double, timestamp and duration";
                return wrong(at, why);
            }
        };
        self.nested_until(")")?.call(at, function)
    }
}
