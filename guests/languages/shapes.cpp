// Virtual calls and templates, with nearly all the time in geometry::Polygon::area.
#include <cstdio>
#include <memory>
#include <vector>

namespace geometry {

struct Shape {
  virtual ~Shape() = default;
  virtual double area(double scale) const = 0;
};

struct Square : Shape {
  double area(double scale) const override { return scale * scale; }
};

struct Polygon : Shape {
  std::vector<double> radii = std::vector<double>(500, 1.5);

  double area(double scale) const override {
    double sum = 0;
    for (double radius : radii) {
      sum += radius * radius / (scale + sum);
    }
    return sum;
  }
};

template <typename Shapes> [[gnu::noinline]] double total(const Shapes &shapes, double scale) {
  double sum = 0;
  for (const auto &shape : shapes) {
    sum += shape->area(scale);
  }
  return sum;
}

} // namespace geometry

int main() {
  std::vector<std::unique_ptr<geometry::Shape>> shapes;
  shapes.push_back(std::make_unique<geometry::Square>());
  shapes.push_back(std::make_unique<geometry::Polygon>());
  double sum = 0;
  for (int scale = 1; scale <= 60000; scale++) {
    sum += geometry::total(shapes, scale);
  }
  std::printf("%.0f\n", sum);
}
