//! Programs that run long, call each other a lot, and show all that they compute.
//!
//! Those of wasm-smith use every instruction, but seldom get far into a callee.

use std::fmt::Write;

use fastrand::Rng;

type Types = &'static [&'static str];

const SIGNATURES: [(Types, Types); 5] = [
    (&["i32"], &["i32"]),
    (&[], &[]),
    (&["i32", "i64"], &["i64", "i32"]),
    (&["i64"], &["i32"]),
    (&["i32", "i32"], &["i32"]),
];
const SHAPES: [Types; 5] = [&[], &["i32"], &["i64"], &["i64", "i32"], &["i32", "i32"]];
const FUNCTIONS: usize = 7;

struct Generator {
    random: Rng,
    text: String,
    /// The signature of each function. The table holds them in order, then a null.
    functions: Vec<usize>,
    signature: usize,
    labels: Vec<Types>,
    has_proposals: bool,
    is_legacy: bool,
    /// The positions in `labels` of the legacy clauses that are open.
    clauses: Vec<usize>,
}

/// Exports `run`, which takes a number. Without `has_proposals`, it has no exceptions or tail calls.
pub fn program(seed: u64, has_proposals: bool) -> String {
    generate(seed, has_proposals, false)
}

/// The same with legacy exceptions.
pub fn legacy_program(seed: u64) -> String {
    generate(seed, true, true)
}

fn generate(seed: u64, has_proposals: bool, is_legacy: bool) -> String {
    let mut random = Rng::with_seed(seed);
    // The first signature is the commonest, so that calls have a choice of callees.
    let signature = |_| random.usize(..SIGNATURES.len() + 3).saturating_sub(3);
    let functions = (0..FUNCTIONS).map(signature).collect();
    let mut it = Generator {
        random,
        text: "(module (memory (export \"memory\") 1)".to_owned(),
        functions,
        signature: 0,
        labels: Vec::new(),
        has_proposals,
        is_legacy,
        clauses: Vec::new(),
    };
    for (parameters, results) in SIGNATURES {
        it.say(format!("(type (func {}))", declare(parameters, results)));
    }
    if has_proposals {
        it.say("(tag $none) (tag $one (param i32)) (tag $two (param i64 i32))");
    }
    it.say("(global $hash (export \"hash\") (mut i32) (i32.const 1))");
    it.say("(global $fuel (export \"fuel\") (mut i32) (i32.const 0))");
    it.say(format!(
        "(table {} funcref) (elem (i32.const 0) func 0 1 2 3 4 5 6)",
        FUNCTIONS + 1
    ));
    (0..FUNCTIONS).for_each(|function| it.function(function));
    it.say("(func (export \"run\") (param i32) (local i32 i32 i64 i64)");
    it.say("(global.set $fuel (i32.const 300))");
    it.signature = 0;
    it.say("loop");
    for function in 0..FUNCTIONS {
        let (start, end) = match (has_proposals, is_legacy) {
            (true, true) => ("try", "catch_all end"),
            (true, false) => ("block try_table (catch_all 0)", "end end"),
            (false, _) => ("block block", "end end"),
        };
        it.say(start);
        it.call("call", function, 0);
        it.consume(SIGNATURES[it.functions[function]].1);
        it.say(end);
    }
    it.say("(br_if 0 (i32.gt_s (global.get $fuel) (i32.const 0))) end))");
    it.text
}

fn declare(parameters: Types, results: Types) -> String {
    format!(
        "(param {}) (result {})",
        parameters.join(" "),
        results.join(" ")
    )
}

impl Generator {
    fn say(&mut self, text: impl AsRef<str>) {
        writeln!(self.text, "{}", text.as_ref()).unwrap();
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn function(&mut self, function: usize) {
        self.signature = self.functions[function];
        let results = SIGNATURES[self.signature].1;
        self.say(format!(
            "(func (type {}) (local i32 i32 i64 i64)",
            self.signature
        ));
        self.labels = vec![results];
        self.burn_fuel();
        if self.is_legacy {
            self.say("(i32.eqz (i32.rem_u (global.get $fuel) (i32.const 3))) if");
            let (tag, payload) = self.pick(&[("$none", 0), ("$one", 1), ("$two", 3)]);
            self.values(SHAPES[payload], 0);
            self.say(format!("throw {tag} end"));
        }
        if self.random.u32(..3) == 0 {
            self.condition(0);
            self.say("if");
            self.values(results, 0);
            self.say("return end");
        }
        let depth = self.random.u32(1..5);
        self.body(results, depth);
        self.say(")");
    }

    /// Ends every loop and recursion.
    fn burn_fuel(&mut self) {
        self.say("(global.set $fuel (i32.sub (global.get $fuel) (i32.const 1)))");
        self.say("(i32.lt_s (global.get $fuel) (i32.const 0)) if");
        self.values(SIGNATURES[self.signature].1, 0);
        self.say("return end");
    }

    fn local(&mut self, ty: &str) -> usize {
        let types = SIGNATURES[self.signature]
            .0
            .iter()
            .chain(&["i32", "i32", "i64", "i64"]);
        let locals = types.enumerate().filter(|(_, it)| **it == ty);
        self.pick(&Vec::from_iter(locals.map(|(local, _)| local)))
    }

    fn label(&mut self) -> (usize, Types) {
        let labels = self.labels.iter().rev().copied().enumerate();
        self.pick(&Vec::from_iter(
            labels.filter(|(_, types)| !types.contains(&"exnref")),
        ))
    }

    fn body(&mut self, results: Types, depth: u32) {
        for _ in 0..self.random.u32(..3) {
            let types = self.pick(&SHAPES);
            self.compound(types, depth);
            self.consume(types);
        }
        self.values(results, depth);
    }

    fn consume(&mut self, types: Types) {
        for ty in types.iter().rev() {
            match self.random.u32(..8) {
                0 => self.say("drop"),
                1..5 => {
                    let local = self.local(ty);
                    self.say(format!("local.set {local}"));
                }
                _ => {
                    self.say(if *ty == "i64" { "i32.wrap_i64" } else { "" });
                    self.say(
                        "(i32.mul (global.get $hash) (i32.const 31)) i32.add global.set $hash",
                    );
                }
            }
        }
    }

    /// Mostly one that goes the same way nearly always, so that some paths are cold.
    fn condition(&mut self, depth: u32) {
        self.values(&["i32"], depth);
        let tests = [
            "",
            "i32.eqz",
            "global.get $fuel i32.add i32.const 3 i32.and",
            "global.get $fuel i32.add i32.const 63 i32.and",
            "global.get $fuel i32.add i32.const 63 i32.and i32.eqz",
            "i32.const 2 i32.lt_u",
            "global.get $fuel i32.add i32.const 255 i32.and i32.eqz",
        ];
        let test = self.pick(&tests);
        self.say(test);
    }

    fn values(&mut self, types: Types, depth: u32) {
        if depth > 0 && self.random.u32(..3) == 0 {
            return self.compound(types, depth);
        }
        for position in 0..types.len() {
            self.value(&types[position..=position], depth);
        }
    }

    fn value(&mut self, one: Types, depth: u32) {
        let ty = one[0];
        let (local, constant) = (self.local(ty), self.random.i32(-1..4));
        match self.random.u32(..if depth == 0 { 4 } else { 10 }) {
            0 => self.say(format!("{ty}.const {constant}")),
            1 | 2 => self.say(format!("local.get {local}")),
            3 => self.say(format!(
                "({ty}.load (i32.and (global.get $hash) (i32.const 24)))"
            )),
            4 => {
                self.values(one, depth - 1);
                self.say(format!("local.tee {local}"));
            }
            5 => {
                self.say("(i32.and (global.get $fuel) (i32.const 24))");
                self.values(one, depth - 1);
                self.say(format!("{ty}.store local.get {local}"));
            }
            _ => {
                self.values(one, depth - 1);
                self.values(one, depth - 1);
                let mut operators = vec!["add", "sub", "mul", "xor", "or", "and"];
                if ty == "i32" {
                    operators.extend(["eq", "ne", "lt_s", "lt_u", "gt_s", "gt_u"]);
                    operators.extend(["le_s", "le_u", "ge_s", "ge_u"]);
                }
                let operator = if self.random.u32(..300) == 0 {
                    "div_u"
                } else {
                    self.pick(&operators)
                };
                self.say(format!("{ty}.{operator}"));
            }
        }
    }

    fn compound(&mut self, results: Types, depth: u32) {
        let Some(depth) = depth.checked_sub(1) else {
            return self.values(results, 0);
        };
        match self.random.u32(..14) {
            0 => self.nest("block", results, depth),
            1 => self.nest("loop", results, depth),
            2 | 3 => self.nest("if", results, depth),
            4 | 5 if self.is_legacy => self.legacy_catch(results, depth),
            4 if self.has_proposals => self.catch(results, depth),
            4..=6 => {
                let (label, types) = self.label();
                self.values(types, depth);
                self.condition(depth);
                self.say(format!("br_if {label}"));
                self.convert(types, results);
            }
            7 | 8 => {
                self.condition(depth);
                self.say("if");
                self.labels.push(&[]);
                self.leave(depth);
                self.labels.pop();
                self.say("end");
                self.values(results, 0);
            }
            _ => {
                let function = self.random.usize(..FUNCTIONS);
                self.call("call", function, depth);
                self.convert(SIGNATURES[self.functions[function]].1, results);
            }
        }
    }

    fn convert(&mut self, from: Types, to: Types) {
        if from != to {
            self.consume(from);
            self.values(to, 0);
        }
    }

    fn nest(&mut self, kind: &str, results: Types, depth: u32) {
        let parameters = self.pick(&[&[], &[], results, SHAPES[3]]);
        self.values(parameters, depth);
        if kind == "if" {
            self.condition(depth);
        }
        self.say(format!("{kind} {}", declare(parameters, results)));
        self.labels
            .push(if kind == "loop" { parameters } else { results });
        if kind == "loop" {
            self.burn_fuel();
        }
        self.consume(parameters);
        self.body(results, depth);
        if kind == "loop" {
            self.values(parameters, 0);
            self.condition(0);
            self.say("br_if 0");
            self.consume(parameters);
        } else if kind == "if" && (parameters != results || self.random.bool()) {
            self.say("else");
            self.consume(parameters);
            self.body(results, depth);
        }
        self.labels.pop();
        self.say("end");
    }

    fn catch(&mut self, results: Types, depth: u32) {
        let clauses: [(_, Types); 5] = [
            ("catch $none", &[]),
            ("catch $one", &["i32"]),
            ("catch $two", &["i64", "i32"]),
            ("catch_all", &[]),
            ("catch_ref $one", &["i32", "exnref"]),
        ];
        let (clause, payload) = self.pick(&clauses);
        self.say(format!(
            "block {} block {}",
            declare(&[], results),
            declare(&[], payload)
        ));
        self.say(format!("try_table {} ({clause} 0)", declare(&[], results)));
        self.labels.extend([results, payload, results]);
        self.body(results, depth + 1);
        self.labels.truncate(self.labels.len() - 3);
        self.say("end br 1 end");
        match payload {
            [_, "exnref"] if self.random.bool() => self.say("throw_ref"),
            [_, "exnref"] => {
                self.say("drop");
                self.convert(&["i32"], results);
            }
            _ => self.convert(payload, results),
        }
        self.say("end");
    }

    fn legacy_catch(&mut self, results: Types, depth: u32) {
        let parameters = self.pick(&[&[], results]);
        self.values(parameters, 0);
        self.say(format!("try {}", declare(parameters, results)));
        self.labels.push(results);
        self.consume(parameters);
        let function = self.random.usize(..FUNCTIONS);
        self.call("call", function, 0);
        self.consume(SIGNATURES[self.functions[function]].1);
        self.body(results, depth);
        if self.random.u32(..4) == 0 {
            self.labels.pop();
            let label = self.random.usize(..self.labels.len());
            return self.say(format!("delegate {label}"));
        }
        self.clauses.push(self.labels.len() - 1);
        for (clause, payload) in [
            ("catch $none", 0),
            ("catch $one", 1),
            ("catch $two", 3),
            ("catch_all", 0),
        ] {
            if self.random.bool() {
                self.say(clause);
                self.consume(SHAPES[payload]);
                self.body(results, depth);
                if self.random.bool() {
                    self.rethrow();
                }
            }
        }
        self.clauses.pop();
        self.labels.pop();
        self.say("end");
    }

    fn rethrow(&mut self) {
        let clause = self.pick(&self.clauses.clone());
        self.say(format!("rethrow {}", self.labels.len() - 1 - clause));
    }

    /// Something that does not go on, at times with values left beneath it.
    fn leave(&mut self, depth: u32) {
        let beneath = self.pick(&SHAPES);
        self.values(beneath, 0);
        let (label, types) = self.label();
        let results = SIGNATURES[self.signature].1;
        match self.random.u32(..if self.has_proposals { 12 } else { 6 }) {
            6 | 7 if !self.clauses.is_empty() => self.rethrow(),
            0 => {
                self.values(results, depth);
                self.say("return");
            }
            1 => {
                self.values(types, depth);
                self.say(format!("br {label}"));
            }
            2..6 => {
                let alike = self
                    .labels
                    .iter()
                    .rev()
                    .enumerate()
                    .filter(|(_, it)| **it == types);
                let alike = Vec::from_iter(alike.map(|(label, _)| label));
                self.values(types, depth);
                self.condition(depth);
                let cases = (0..self.random.u32(1..6)).map(|_| self.pick(&alike).to_string());
                let cases = Vec::from_iter(cases).join(" ");
                self.say(format!("br_table {cases}"));
            }
            6..9 => {
                let (tag, payload) = self.pick(&[("$none", 0), ("$one", 1), ("$two", 3)]);
                self.values(SHAPES[payload], depth);
                self.say(format!("throw {tag}"));
            }
            _ => {
                let alike =
                    (0..FUNCTIONS).filter(|&it| SIGNATURES[self.functions[it]].1 == results);
                let function = self.pick(&Vec::from_iter(alike));
                self.call("return_call", function, depth);
            }
        }
    }

    fn call(&mut self, kind: &str, function: usize, depth: u32) {
        let signature = self.functions[function];
        self.values(SIGNATURES[signature].0, depth);
        if self.random.bool() {
            return self.say(format!("{kind} {function}"));
        }
        // The other index is at times null, out of bounds, or of another type.
        let alike = Vec::from_iter((0..FUNCTIONS).filter(|&it| self.functions[it] == signature));
        let other = match self.random.u32(..40) {
            0 => self.random.usize(..FUNCTIONS + 2),
            _ => self.pick(&alike),
        };
        self.say(format!("i32.const {function} i32.const {other}"));
        self.condition(0);
        self.say(format!("select {kind}_indirect (type {signature})"));
    }
}
