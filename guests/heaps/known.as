// Each function's comment gives the objects and bytes that it allocates, and those that it leaks.
let kept: ArrayBuffer | null = null;

// 1,000 objects of 1,000,000 bytes in all, which the collector frees.
function churn(): void {
  for (let i = 0; i < 1000; i++) kept = new ArrayBuffer(1000);
}

// 1 object of 300 bytes, leaked.
function leak(): void {
  kept = new ArrayBuffer(300);
}

// 3 objects of 5,164 bytes in all. The one of 64 bytes is leaked.
function unmanaged(): void {
  heap.free(heap.realloc(heap.alloc(100), 5000));
  heap.alloc(64);
}

churn();
leak();
unmanaged();
__collect();
