/**
 * @param {number} n
 * @returns {number}
 */
function fibonacci(n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

/**
 * Objects, sorting, JSON, regular expressions and calls, `rounds` times.
 * @param {number} rounds
 * @returns {number}
 */
function main(rounds) {
  let total = 0;
  let state = 1;
  for (let round = 0; round < rounds; round++) {
    const orders = Array.from({ length: 200 }, (_, id) => {
      state = (state * 48271) % 2147483647;
      return { id, item: `item-${state % 97}`, price: state % 1000 };
    });
    orders.sort((a, b) => a.price - b.price);
    const text = JSON.stringify(orders);
    total += JSON.parse(text).length + text.replace(/item-\d+/g, "x").length;
    total += fibonacci(17);
  }
  return total;
}
