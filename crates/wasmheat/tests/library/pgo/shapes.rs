//! Programs of the shapes that single passes look for, and of shapes that only nearly are.
//!
//! Each exports `run`, which takes a number, and shows all that it computes in a global and a memory.

use fastrand::Rng;

/// Makes the text of a module from a seed.
pub type Shape = fn(u64) -> String;

pub const ALL: [Shape; 4] = [state_machines, asyncified, bulk, casts];

const FUNCTIONS: usize = 4;
const LOCALS: &str = "(local $a i32) (local $b i32) (local $c i64) (local $d i64)";

struct Writer(Rng);

fn mix(value: &str) -> String {
    format!("(global.set $hash (i32.add (i32.mul (global.get $hash) (i32.const 31)) {value}))")
}

/// Ends every loop and recursion.
fn burn_fuel(result: &str) -> String {
    format!(
        "(global.set $fuel (i32.sub (global.get $fuel) (i32.const 1)))
         (if (i32.lt_s (global.get $fuel) (i32.const 0)) (then (return {result})))"
    )
}

/// True once in so many times, which must be a power of two.
fn once_in(times: u32) -> String {
    format!(
        "(i32.eqz (i32.and (i32.shr_u (global.get $hash) (i32.const 5)) (i32.const {})))",
        times - 1
    )
}

fn module(functions: &str, run: &str) -> String {
    format!(
        r#"(module (memory (export "memory") 1) (data (i32.const 0) "{}")
          (global $hash (export "hash") (mut i32) (i32.const 1))
          (global $fuel (export "fuel") (mut i32) (i32.const 0))
          (global $last (export "last") (mut i32) (i32.const 0))
          {functions}
          (func (export "run") (param $input i32) {LOCALS}
            (global.set $fuel (i32.const 400))
            (loop $again {} {run} {} (br $again))))"#,
        String::from_iter((0..200).map(|at| format!("\\{:02x}", at * 37 % 256))),
        mix("(local.get $input)"),
        burn_fuel(""),
    )
}

impl Writer {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())].clone()
    }

    fn several(&mut self, most: usize, mut one: impl FnMut(&mut Self) -> String) -> String {
        let count = self.0.usize(1..=most);
        Vec::from_iter((0..count).map(|_| one(self))).join("\n")
    }

    /// Full of what clean-up looks for, with constants at the edges of each rule.
    fn value(&mut self, ty: &str, depth: u32) -> String {
        let (is_wide, other) = (ty == "i64", self.pick(&["i32", "i64"]));
        let Some(depth) = depth.checked_sub(1) else {
            let constants = [
                0,
                0,
                1,
                1,
                -1,
                2,
                31,
                33,
                65,
                254,
                255,
                65535,
                i32::MIN.into(),
                0xffff_ffff_i64,
            ];
            let (load, at) = (
                self.pick(&["load8_u", "load8_s", "load16_u", "load"]),
                self.0.u32(..64),
            );
            return match (self.0.u32(..6), is_wide) {
                (0..3, _) => format!("({ty}.const {})", self.pick(&constants)),
                (3, _) => format!("({ty}.{load} (i32.const {at}))"),
                (_, true) => format!("(local.get {})", self.pick(&["$c", "$d"])),
                (_, false) => self
                    .pick(&["(local.get $a)", "(local.get $b)", "(global.get $hash)"])
                    .to_owned(),
            };
        };
        let comparisons = [
            "eq", "ne", "lt_s", "lt_u", "gt_s", "gt_u", "le_s", "le_u", "ge_s", "ge_u",
        ];
        let arithmetic = [
            "add", "add", "and", "and", "sub", "mul", "or", "xor", "shl", "shr_s", "shr_u",
        ];
        let binary = |it: &mut Self, ty, operators: &[&str]| {
            format!(
                "({ty}.{} {} {})",
                it.pick(operators),
                it.value(ty, depth),
                it.value(ty, 0)
            )
        };
        match (self.0.u32(..8), is_wide) {
            (0, true) => format!("(i64.extend_i32_s {})", self.value("i32", depth)),
            (1 | 2, true) => format!("(i64.extend_i32_u {})", self.value("i32", depth)),
            (0, false) => format!("(i32.wrap_i64 {})", self.value("i64", depth)),
            (1, false) => format!("({other}.eqz {})", self.value(other, depth)),
            (2, false) => binary(self, other, &comparisons),
            (3, _) => format!(
                "(select {} {} {})",
                self.value(ty, depth),
                self.value(ty, 0),
                self.value("i32", 0)
            ),
            _ => binary(self, ty, &arithmetic),
        }
    }

    fn statement(&mut self) -> String {
        let depth = self.0.u32(..5);
        let (narrow, wide) = (self.value("i32", depth), self.value("i64", depth));
        match self.0.u32(..8) {
            0 | 1 => format!("(local.set {} {narrow})", self.pick(&["$a", "$b"])),
            2 => format!("(local.set {} {wide})", self.pick(&["$c", "$d"])),
            3 => format!("(i64.store (i32.const {}) {wide})", self.0.u32(..64)),
            // The first store is seen if the load traps, or if the global is read.
            4 => {
                let load = format!("(i32.load (i32.shl {} (i32.const 16)))", once_in(256));
                let second = self.pick(&["(local.get $a)", "(global.get $last)", &load]);
                format!(
                    "(global.set $last {narrow}) (global.set $last (i32.add {second} (i32.const 1)))"
                )
            }
            _ => mix(&narrow),
        }
    }

    fn condition(&mut self) -> String {
        match self.0.u32(..3) {
            0 => self.value("i32", 2),
            _ => once_in(self.pick(&[2, 2, 4, 16])),
        }
    }
}

/// As Go writes functions. Each is started at every one of its states, and jumps anywhere.
pub fn state_machines(seed: u64) -> String {
    let mut it = Writer(Rng::with_seed(seed));
    let mut functions = format!(
        "(func $panics (param i32) (result i32) (i32.eqz (local.get 0)))
         (func $passes_on (param i32) (result i32)
           (if (call $panics (i32.const 0)) (then (return (i32.const 1)))) (i32.const 0))
         (func $mostly_panics (param i32) (result i32)
           (if {rarely} (then (return (i32.const 0)))) (i32.const 1))
         (func $leaves (param i32) (result i32)
           (if {rarely} (then (return_call $panics (i32.const 1)))) (i32.const 1))",
        rarely = once_in(4)
    );
    let mut run = String::new();
    for function in 0..FUNCTIONS {
        let states = it.0.usize(2..10);
        let cases = (0..states + 3).map(|case| {
            if case < states {
                case
            } else {
                it.0.usize(..states)
            }
        });
        let cases = Vec::from_iter(cases.map(|block| block.to_string())).join(" ");
        let entry = it.pick(&[
            "",
            "",
            "",
            "(local.set $a (global.get $hash))",
            "(local.set $state (i32.const 1))",
        ]);
        functions += &format!(
            "(func $f{function} (param $state i32) (result i32) {LOCALS} {entry}
               block $unwind loop $dispatch {} (br_table {cases} (local.get $state))",
            "block ".repeat(states)
        );
        let piece = |it: &mut Writer| {
            let (state, callee) = (it.0.usize(..states + 5), it.0.usize(..FUNCTIONS));
            let jump = |state: &str| format!("(local.set $state {state}) (br $dispatch)");
            let helper = it.pick(&["$panics", "$passes_on", "$mostly_panics", "$leaves"]);
            let from = it.pick(&[0, 0, 0, 1]);
            let action = match it.0.u32(..80) {
                0 => jump("(i32.and (global.get $hash) (i32.const 3))"),
                1..4 => mix("(local.get $state)"),
                4..10 => format!("(br_if $unwind (call {helper} (i32.const {from})))"),
                10..20 => format!("(br_if $unwind (call $f{callee} (i32.const {from})))"),
                20..24 => "(return (i32.const 0))".to_owned(),
                24..50 => jump(&format!("(i32.const {state})")),
                _ => return it.statement(),
            };
            format!("(if {} (then {action}))", it.condition())
        };
        for state in 0..states {
            let mark = mix(&format!("(i32.const {state})"));
            functions += &format!(
                "\nend {} {mark} {}",
                burn_fuel("(i32.const 1)"),
                it.several(4, piece)
            );
        }
        functions += "(return (i32.const 0)) end unreachable end (i32.const 1))";
        let state = format!("(i32.rem_u (global.get $hash) (i32.const {}))", states + 4);
        run += &mix(&format!("(call $f{function} (i32.const 0))"));
        run += &mix(&format!("(call $f{function} {state})"));
    }
    module(&functions, &run)
}

/// As Asyncify leaves functions, but the mode may also change where nothing expects that.
pub fn asyncified(seed: u64) -> String {
    fn piece(it: &mut Writer, depth: u32) -> String {
        let is_mode = |mode: u32| format!("(i32.eq (global.get $mode) (i32.const {mode}))");
        let inner = |it: &mut Writer| match depth.checked_sub(1) {
            Some(depth) => it.several(4, |it| piece(it, depth)),
            None => it.statement(),
        };
        let callee = it.0.usize(..FUNCTIONS);
        let call = it
            .pick(&[
                "(call $switch)",
                "(call $passes_on)",
                "(call $quiet)",
                "(call_indirect (i32.const 0))",
                &format!("(call $f{callee})"),
            ])
            .to_owned();
        match it.0.u32(..60) {
            0 => format!(
                "(if {} (then (global.set $mode (i32.const 3))))",
                once_in(16)
            ),
            1..4 => mix("(global.get $mode)"),
            4..7 => call,
            7..10 => format!("(if {} (then {}))", is_mode(2), inner(it)),
            10..18 => format!(
                "(if (select {} (i32.const 1) (global.get $mode)) (then {call} (br_if $unwind {})))",
                it.condition(),
                is_mode(1)
            ),
            18..24 => format!(
                "(loop {} {} (br_if 0 {}))",
                burn_fuel(""),
                inner(it),
                once_in(2)
            ),
            24..28 => format!(
                "(if (global.get $mode) (then {}) (else {}))",
                inner(it),
                inner(it)
            ),
            _ => format!("(if (i32.eqz (global.get $mode)) (then {}))", inner(it)),
        }
    }
    let mut it = Writer(Rng::with_seed(seed));
    let mut functions = format!(
        r#"(global $mode (export "mode") (mut i32) (i32.const 0)) (table funcref (elem $switch))
           (func $switch {} (global.set $mode (i32.mul {} (i32.rem_u (global.get $fuel) (i32.const 4)))))
           (func $passes_on (return_call $switch))
           (func $quiet {})"#,
        mix("(i32.const 77)"),
        once_in(8),
        mix("(global.get $mode)"),
    );
    let mut run = String::new();
    for function in 0..FUNCTIONS {
        let body = it.several(10, |it| piece(it, 2));
        let unwinding = mix("(i32.add (local.get $a) (local.get $b))");
        functions += &format!(
            "(func $f{function} {LOCALS} {} (block $unwind {body} return) {unwinding})",
            burn_fuel("")
        );
        run += &format!("(call $f{function}) (call $switch)");
    }
    module(&functions, &run)
}

/// Copies that overlap either way, and that now and then reach past the memory's end.
pub fn bulk(seed: u64) -> String {
    let mut it = Writer(Rng::with_seed(seed));
    let below = |limit: u32, shift: u32| {
        format!(
            "(i32.rem_u (i32.shr_u (global.get $hash) (i32.const {shift})) (i32.const {limit}))"
        )
    };
    let instruction = |it: &mut Writer| {
        let [destination, source] = [3, 9].map(|shift| {
            let start = it.pick(&[65_450, 65_490, -70, i32::MAX - 20]);
            let far = format!(
                "(select (i32.const {start}) (i32.const 0) {})",
                once_in(it.pick(&[64, 512]))
            );
            format!("(i32.add {} {far})", below(70, shift))
        });
        let length = match it.0.u32(..5) {
            0 => format!("(i32.const {})", it.0.u32(..20)),
            1 => format!("(i32.const {})", it.0.u32(..300)),
            _ => below(it.pick(&[4, 20, 40, 50]), 15),
        };
        let instruction = match it.0.bool() {
            true => format!("(memory.copy {destination} {source} {length})"),
            false => format!(
                "(memory.fill {destination} {} {length})",
                it.value("i32", 1)
            ),
        };
        // One value lies beneath it.
        let read = format!("(i32.load {})", below(100, 0));
        format!(
            "{} {}",
            it.statement(),
            mix(&format!("(i32.add (local.get $a) {instruction} {read})"))
        )
    };
    module("", &it.several(6, instruction))
}

/// Typed references in locals and on the stack, across every kind of branch on one.
pub fn casts(seed: u64) -> String {
    fn object(it: &mut Writer, depth: u32) -> String {
        let Some(depth) = depth.checked_sub(1) else {
            let made = it.pick(&[
                "(struct.new $base ",
                "(struct.new $more (i32.const 5) ",
                "(call $make ",
            ]);
            return it
                .pick(&["(local.get $sure)", &format!("{made}(global.get $hash))")])
                .to_owned();
        };
        let (other, maybe) = (object(it, depth), nullable(it, depth));
        let (statement, field) = (
            it.statement(),
            mix("(struct.get $base 0 (local.get $sure))"),
        );
        let more = "(struct.get $more 1) (global.set $last)";
        match it.0.u32(..9) {
            0 => format!(
                "(block (result (ref $base)) (br_on_non_null 0 {maybe}) {statement} {other})"
            ),
            1 => format!(
                "(block (result (ref $base)) (block (br 1 (br_on_null 0 {maybe}))) {other})"
            ),
            2 => format!(
                "(block (result (ref $base)) (br_on_cast 0 (ref null $base) (ref $more) {maybe}) \
                 (global.set $last (ref.is_null)) {other})"
            ),
            3 => format!(
                "(block (result (ref $base)) (br_on_cast_fail 0 (ref $base) (ref $more) {other}) {more} {})",
                object(it, 0)
            ),
            4 => format!(
                "(block (result i32 (ref $base)) (local.get $a) (br_on_cast 0 (ref null $base) (ref $base) {maybe}) \
                 drop {other}) (local.set $sure) (global.set $last) (local.get $sure)"
            ),
            5 => format!(
                "(if (result (ref $base)) {} (then {other}) (else {}))",
                it.condition(),
                object(it, depth)
            ),
            6 => format!("{other} (block {statement}) (local.tee $sure) {field}"),
            7 => format!("{other} (call_ref $step (ref.func $f0))"),
            _ => format!("{other} (call $f{})", it.0.usize(..FUNCTIONS)),
        }
    }
    fn nullable(it: &mut Writer, depth: u32) -> String {
        let value = format!("(block (result (ref null $base)) {})", object(it, depth));
        let chosen = format!(
            "(select (result (ref null $base)) (ref.null none) {value} {})",
            it.condition()
        );
        it.pick(&[
            "(local.get $maybe)",
            &format!("(local.tee $maybe {chosen})"),
            &chosen,
        ])
        .to_owned()
    }
    let mut it = Writer(Rng::with_seed(seed));
    let mut functions = format!(
        "(type $base (sub (struct (field i32)))) (type $more (sub $base (struct (field i32) (field i32))))
         (type $step (func (param (ref $base)) (result (ref $base)))) (elem declare func $f0)
         (func $make (param i32) (result (ref $base))
           (if {} (then (return (struct.new $base (local.get 0))))) (struct.new $more (local.get 0) (i32.const 9)))",
        once_in(2)
    );
    let mut run = String::new();
    for function in 0..FUNCTIONS {
        let turn = it.several(3, |it| {
            format!("{} (local.set $sure) {}", object(it, 2), it.statement())
        });
        functions += &format!(
            "(func $f{function} (type $step) (param (ref $base)) (result (ref $base))
               (local $sure (ref $base)) (local $maybe (ref null $base)) {LOCALS}
               (local.set $sure (local.get 0))
               (block (loop {} {turn} {} (br_on_null 1 {}) drop (br_if 0 {})))
               (local.get $sure))",
            burn_fuel("(local.get $sure)"),
            mix("(struct.get $base 0 (local.get $sure))"),
            nullable(&mut it, 0),
            once_in(4),
        );
        run += &mix(&format!(
            "(struct.get $base 0 (call $f{function} (call $make (local.get $input))))"
        ));
    }
    module(&functions, &run)
}
