// Each function's comment gives the objects and bytes that it allocates, and those that it leaks.
#include <new>
#include <vector>

#define APART __attribute__((noinline))

namespace {

struct Node {
  char payload[48];
};
struct alignas(128) Wide {
  char payload[256];
};

template <typename T> T *escape(T *block) {
  static T *volatile kept;
  kept = block;
  return kept;
}

} // namespace

// 10 objects of 480 bytes in all. One of 48 bytes is leaked.
APART void objects() {
  for (int i = 0; i < 9; i++) delete escape(new Node);
  escape(new (std::nothrow) Node);
}

// 2 objects of 1,256 bytes in all.
APART void arrays() {
  delete[] escape(new char[1000]);
  delete escape(new Wide);
}

// 11 objects of 8,188 bytes in all, as the capacity doubles.
APART void vector() {
  std::vector<int> numbers;
  for (int i = 0; i < 1024; i++) escape(&numbers)->push_back(i);
}

// Nothing.
APART void placement() {
  static Node room;
  escape(new (&room) Node);
}

int main() {
  objects();
  arrays();
  vector();
  placement();
}
