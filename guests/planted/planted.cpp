// Each mode has one line to find, which is marked, among others that look as busy.
#include <algorithm>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

namespace game {

const void *volatile seen;

std::vector<unsigned> scores(unsigned round) {
  std::vector<unsigned> scores(2000);
  for (unsigned at = 0; at < scores.size(); at++) scores[at] = (at + round) * 2654435761U;
  return scores;
}

unsigned median(std::vector<unsigned> scores) {
  std::stable_sort(scores.begin(), scores.end()); // planted: slow
  return scores[scores.size() / 2];
}

void remember(std::map<unsigned, std::string *> &log, unsigned round) {
  auto *entry = new std::string(4000, 'x'); // planted: leak
  log[round] = entry;
}

unsigned save(unsigned round) {
  std::vector<char> image(24U << 20U, static_cast<char>(round)); // planted: peak
  seen = image.data();
  return image.size();
}

template <typename Scores> [[gnu::noinline]] unsigned pick(const Scores &scores, unsigned position) {
  return scores.at(position); // planted: trap
}

} // namespace game

int main(int count, char **arguments) {
  const std::string mode = count > 1 ? arguments[1] : "";
  std::map<unsigned, std::string *> log;
  unsigned sum = 0;
  for (unsigned round = 0; round < 4000; round++) {
    const auto scores = game::scores(round);
    game::seen = scores.data();
    if (mode == "slow") sum += game::median(scores);
    if (mode == "leak") game::remember(log, round);
    if (mode == "peak" && round == 2000) sum += game::save(round);
    if (mode == "trap") sum += game::pick(scores, 5000 + round);
  }
  std::printf("%u %zu\n", sum, log.size());
}
