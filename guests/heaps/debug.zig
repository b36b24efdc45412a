// DebugAllocator cuts small blocks out of pages, and passes large ones on to another allocator.
// Each function's comment gives the objects and bytes that it allocates, and those that it leaks.
const std = @import("std");
var state: std.heap.DebugAllocator(.{}) = .init;

// 2,000 objects of 1,100,000 bytes in all, of which 100,000 are leaked.
noinline fn small(allocator: std.mem.Allocator) !void {
    for (0..1000) |_| {
        std.mem.doNotOptimizeAway((try allocator.alloc(u8, 100)).ptr);
        allocator.free(try allocator.alloc(u8, 1000));
    }
}

// 3 objects of 1,300,000 bytes in all. The last, of 700,000 bytes, is leaked.
noinline fn large(allocator: std.mem.Allocator) !void {
    allocator.free(try allocator.alloc(u8, 400_000));
    const block = try allocator.alloc(u8, 200_000);
    std.mem.doNotOptimizeAway((try allocator.realloc(block, 700_000)).ptr);
}

pub fn main() !void {
    try small(state.allocator());
    try large(state.allocator());
}
