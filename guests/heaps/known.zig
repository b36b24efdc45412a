// Each function's comment gives the objects and bytes that it allocates, and those that it leaks.
const std = @import("std");
const allocator = std.heap.wasm_allocator;

// 3 objects of 300 bytes in all, all leaked.
noinline fn leak() !void {
    for (0..3) |_| std.mem.doNotOptimizeAway((try allocator.alloc(u8, 100)).ptr);
}

// 1 object of 8,000,000 bytes.
noinline fn spike() !void {
    const block = try allocator.alloc(u64, 1_000_000);
    std.mem.doNotOptimizeAway(block.ptr);
    allocator.free(block);
}

// 4 objects of 5,120 bytes in all. The last, of 5,000 bytes, is leaked.
noinline fn resize() !void {
    var block = try allocator.alloc(u8, 36);
    const grown: []u8 = block.ptr[0..40];
    if (!allocator.resize(block, 40) or allocator.resize(grown, 9000)) return error.Unexpected;
    block = try allocator.realloc(grown, 44);
    std.mem.doNotOptimizeAway((try allocator.realloc(block, 5000)).ptr);
}

pub fn main() !void {
    try leak();
    try spike();
    try resize();
}
