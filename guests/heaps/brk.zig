// For Zig 0.16. It allocates 1,000,000 bytes, and leaks half of them.
const std = @import("std");

pub fn main() !void {
    const allocator = std.heap.wasm_allocator;
    for (0..1000) |count| {
        const block = try allocator.alloc(u8, 1000);
        if (count % 2 == 0) allocator.free(block);
    }
}
