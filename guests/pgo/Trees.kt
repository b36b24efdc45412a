// Builds random expressions as objects, then simplifies, prints and evaluates them.
// Usage: trees.wasm DEPTH ROUNDS

import kotlin.random.Random
import kotlin.wasm.WasmImport
import kotlin.wasm.unsafe.withScopedMemoryAllocator

sealed interface Expression

data class Literal(val value: Int) : Expression

data class Name(val name: String) : Expression

data class Sum(val terms: List<Expression>) : Expression

data class Product(val left: Expression, val right: Expression) : Expression

fun Random.expression(depth: Int): Expression =
    when (if (depth == 0) nextInt(2) else 2 + nextInt(2)) {
        0 -> Literal(nextInt(4))
        1 -> Name("x${nextInt(20)}")
        2 -> Sum(List(1 + nextInt(3)) { expression(depth - 1) })
        else -> Product(expression(depth - 1), expression(depth - 1))
    }

fun simplify(expression: Expression): Expression =
    when (expression) {
        is Sum -> {
            val terms = expression.terms.map(::simplify).flatMap { (it as? Sum)?.terms ?: listOf(it) }
            terms.singleOrNull() ?: Sum(terms.sortedBy { it is Literal })
        }
        is Product -> {
            val (left, right) = simplify(expression.left) to simplify(expression.right)
            if (left is Literal && right is Literal) Literal(left.value * right.value) else Product(left, right)
        }
        else -> expression
    }

fun evaluate(expression: Expression, values: MutableMap<String, Int>): Int =
    when (expression) {
        is Literal -> expression.value
        is Name -> values.getOrPut(expression.name) { values.size }
        is Sum -> expression.terms.sumOf { evaluate(it, values) }
        is Product -> evaluate(expression.left, values) * evaluate(expression.right, values)
    }

@WasmImport("wasi_snapshot_preview1", "args_get")
external fun getArguments(pointers: Int, text: Int): Int

/** The program's two arguments. Kotlin passes none to `main` on WASI. */
fun arguments(): List<Int> =
    withScopedMemoryAllocator { memory ->
        val (pointers, text) = memory.allocate(64) to memory.allocate(4096)
        getArguments(pointers.address.toInt(), text.address.toInt())
        val characters = CharArray(4096) { (text + it).loadByte().toInt().toChar() }
        characters.concatToString().split('\u0000').slice(1..2).map(String::toInt)
    }

fun main() {
    val (depth, rounds) = arguments()
    val random = Random(depth)
    val total = (1..rounds).sumOf {
        val simple = simplify(random.expression(depth))
        evaluate(simple, HashMap()) + simple.hashCode()
    }
    println(total)
}
