// AssemblyScript. Counts primes, with nearly all the time in isPrime.
function isPrime(value: u32): bool {
  for (let divisor: u32 = 2; divisor * divisor <= value; divisor++) {
    if (value % divisor == 0) return false;
  }
  return true;
}

// Called through a table, so that it is not inlined.
const tests: ((value: u32) => bool)[] = [isPrime];

let count = 0;
for (let value: u32 = 2; value < 1_000_000; value++) {
  if (tests[0](value)) count++;
}
console.log(count.toString());
