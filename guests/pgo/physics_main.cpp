// Drops boxes and balls into a bin, with Box2D. Usage: physics.wasm BODIES BALLS-IN-TEN STEPS

#include <Box2D/Box2D.h>

#include <cstdio>
#include <cstdlib>

static int number(const char *text) { return static_cast<int>(std::strtol(text, nullptr, 10)); }

int main(int argc, char **argv) {
  if (argc != 4) return 1;
  b2World world(b2Vec2(0, -10));
  b2BodyDef definition;
  const b2Vec2 corners[] = {{-8, 60}, {-8, 0}, {8, 0}, {8, 60}};
  b2ChainShape bin;
  bin.CreateChain(corners, 4);
  world.CreateBody(&definition)->CreateFixture(&bin, 0);

  b2PolygonShape box;
  box.SetAsBox(0.5F, 0.4F);
  b2CircleShape ball;
  ball.m_radius = 0.45F;
  definition.type = b2_dynamicBody;
  for (int body = 0; body < number(argv[1]); body++) {
    const int row = body / 11;
    definition.position.Set(1.2F * static_cast<float>(body % 11 - 5) + 0.1F * static_cast<float>(row % 3),
                            static_cast<float>(row + 1));
    const b2Shape *shape = body % 10 < number(argv[2]) ? static_cast<b2Shape *>(&ball) : &box;
    world.CreateBody(&definition)->CreateFixture(shape, 1);
  }
  for (int step = number(argv[3]); step > 0; step--) world.Step(1.0F / 60, 8, 3);
  for (const b2Body *body = world.GetBodyList(); body != nullptr; body = body->GetNext()) {
    std::printf("%.4f %.4f\n", body->GetPosition().x, body->GetPosition().y);
  }
  return 0;
}
