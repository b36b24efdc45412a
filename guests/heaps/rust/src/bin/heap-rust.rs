fn main() {
    heaps::run();
}
