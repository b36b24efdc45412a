//! Counts primes, with nearly all the time in isPrime.
const std = @import("std");

noinline fn isPrime(number: u32) bool {
    var divisor: u32 = 2;
    while (divisor * divisor <= number) : (divisor += 1) {
        if (number % divisor == 0) return false;
    }
    return true;
}

pub fn main() void {
    var count: u32 = 0;
    for (2..1_000_000) |number| {
        if (isPrime(number)) count += 1;
    }
    std.debug.print("{d}\n", .{count});
}
