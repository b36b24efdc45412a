// A small path tracer that draws three spheres in the terminal.
// Usage: raytrace.wasm [RAYS_PER_CHARACTER]. `examples/build` makes the module.
#include <stdlib.h>
#include <unistd.h>

enum { WIDTH = 72, HEIGHT = 18, BOUNCES = 6 };

typedef struct {
  float x, y, z;
} Vector;

typedef struct {
  Vector origin, direction;
} Ray;

typedef struct {
  Vector centre;
  float radius, albedo, roughness;
} Sphere;

static const Sphere scene[] = {
    {{0, -100.5F, -1}, 100, 0.45F, 1},
    {{-1.1F, 0, -1.6F}, 0.5F, 0.85F, 0},
    {{0, 0, -1.3F}, 0.5F, 0.25F, 1},
    {{1.1F, 0, -1.6F}, 0.5F, 0.7F, 0.3F},
};

static Vector add(Vector a, Vector b) { return (Vector){a.x + b.x, a.y + b.y, a.z + b.z}; }

static Vector scale(Vector v, float by) { return (Vector){v.x * by, v.y * by, v.z * by}; }

static float dot(Vector a, Vector b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

static Vector normalize(Vector v) { return scale(v, 1 / __builtin_sqrtf(dot(v, v))); }

static float random_float(void) {
  static unsigned state = 1;
  state = state * 1664525U + 1013904223U;
  return (float)(state >> 8) / (1 << 24);
}

__attribute__((noinline)) static Vector random_in_ball(void) {
  for (;;) {
    Vector v = {2 * random_float() - 1, 2 * random_float() - 1, 2 * random_float() - 1};
    if (dot(v, v) < 1) {
      return v;
    }
  }
}

// Negative if the ray misses.
static float distance_to(const Sphere *sphere, const Ray *ray) {
  Vector offset = add(ray->origin, scale(sphere->centre, -1));
  float along = dot(offset, ray->direction);
  float discriminant = along * along - dot(offset, offset) + sphere->radius * sphere->radius;
  if (discriminant < 0) {
    return -1;
  }
  return -along - __builtin_sqrtf(discriminant);
}

__attribute__((noinline)) static const Sphere *nearest_hit(const Ray *ray, float *distance) {
  const Sphere *nearest = NULL;
  for (const Sphere *sphere = scene; sphere < scene + sizeof scene / sizeof *scene; sphere++) {
    float candidate = distance_to(sphere, ray);
    if (candidate > 0.001F && (!nearest || candidate < *distance)) {
      nearest = sphere;
      *distance = candidate;
    }
  }
  return nearest;
}

__attribute__((noinline)) static void scatter(Ray *ray, const Sphere *sphere, float distance) {
  ray->origin = add(ray->origin, scale(ray->direction, distance));
  Vector normal = normalize(add(ray->origin, scale(sphere->centre, -1)));
  Vector mirrored = add(ray->direction, scale(normal, -2 * dot(ray->direction, normal)));
  Vector ideal = sphere->roughness < 1 ? mirrored : normal;
  ray->direction = normalize(add(ideal, scale(random_in_ball(), sphere->roughness)));
}

__attribute__((noinline)) static float trace(Ray *ray) {
  float brightness = 1;
  for (int bounce = 0; bounce < BOUNCES; bounce++) {
    float distance = 0;
    const Sphere *sphere = nearest_hit(ray, &distance);
    if (!sphere) {
      return brightness * (0.9F + 0.1F * ray->direction.y);
    }
    brightness *= sphere->albedo;
    scatter(ray, sphere, distance);
  }
  return 0;
}

static char shade(int column, int row, long rays) {
  float sum = 0;
  for (long i = 0; i < rays; i++) {
    float x = ((float)column + random_float()) / WIDTH * 2.6F - 1.3F;
    float y = 0.6F - ((float)row + random_float()) / HEIGHT * 1.3F;
    Ray ray = {{0, 0, 0}, normalize((Vector){x, y, -1})};
    sum += trace(&ray);
  }
  return "@%#*+=-:.  "[(int)(sum / (float)rays * 10)];
}

int main(int argc, char **argv) {
  long rays = argc > 1 ? atoi(argv[1]) : 8000;
  for (int row = 0; row < HEIGHT; row++) {
    char line[WIDTH + 1];
    for (int column = 0; column < WIDTH; column++) {
      line[column] = shade(column, row, rays > 0 ? rays : 1);
    }
    line[WIDTH] = '\n';
    if (write(STDOUT_FILENO, line, sizeof line) < 0) {
      return 1;
    }
  }
  return 0;
}
