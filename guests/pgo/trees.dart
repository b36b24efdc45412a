// Builds random expressions as objects, then simplifies and evaluates them. It uses no strings, as
// Dart's need JavaScript. Usage: run(DEPTH, ROUNDS)

// ignore: import_internal_library
import 'dart:_wasm';

sealed class Expression {}

class Literal extends Expression {
  Literal(this.value);
  final int value;
}

class Name extends Expression {
  Name(this.number);
  final int number;
}

class Sum extends Expression {
  Sum(this.terms);
  final List<Expression> terms;
}

class Product extends Expression {
  Product(this.left, this.right);
  final Expression left;
  final Expression right;
}

int _state = 1;

int below(int limit) => (_state = _state * 48271 % 2147483647) % limit;

Expression random(int depth) => switch (below(2) + (depth == 0 ? 0 : 2)) {
  0 => Literal(below(4)),
  1 => Name(below(20)),
  2 => Sum(List.generate(1 + below(3), (_) => random(depth - 1))),
  _ => Product(random(depth - 1), random(depth - 1)),
};

Expression simplify(Expression expression) {
  switch (expression) {
    case Sum(:final terms):
      final simple = terms.map(simplify);
      final flat = [
        ...simple.expand((it) => it is Sum ? it.terms : [it]),
      ];
      flat.sort((a, b) => (a is Literal ? 1 : 0) - (b is Literal ? 1 : 0));
      return flat.length == 1 ? flat.single : Sum(flat);
    case Product(:final left, :final right):
      return switch ((simplify(left), simplify(right))) {
        (Literal a, Literal b) => Literal(a.value * b.value),
        (final a, final b) => Product(a, b),
      };
    default:
      return expression;
  }
}

int evaluate(Expression expression, Map<int, int> values) =>
    switch (expression) {
      Literal(:final value) => value,
      Name(:final number) => values.putIfAbsent(number, () => values.length),
      Sum(:final terms) => terms.fold(0, (a, it) => a + evaluate(it, values)),
      Product(:final left, :final right) =>
        evaluate(left, values) * evaluate(right, values),
    };

@pragma('wasm:export', 'run')
WasmI32 run(WasmI32 depth, WasmI32 rounds) {
  var total = 0;
  for (var round = 0; round < rounds.toIntSigned(); round++) {
    total += evaluate(simplify(random(depth.toIntSigned())), {});
  }
  return total.toWasmI32();
}

void main() {}
