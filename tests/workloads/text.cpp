// Library code with virtual calls and a wide footprint: streams, regular expressions and maps.
#include <algorithm>
#include <map>
#include <random>
#include <regex>
#include <sstream>
#include <string>
#include <vector>

int main(int, char **argv) {
  std::mt19937 random(1);
  const std::regex request(R"((GET|PUT) /(\w+)/(\d+) took ([0-9.]+) ms)");
  const char *const folders[] = {"users", "orders", "images", "search"};
  for (int round = std::stoi(argv[1]); round--;) {
    std::stringstream log;
    for (int line = 0; line < 200; line++)
      log << (random() % 3 ? "GET /" : "PUT /") << folders[random() % 4] << '/' << random() % 500
          << " took " << random() % 9000 / 7.0 << " ms\n";
    std::map<std::string, std::vector<double>> times;
    std::smatch match;
    for (std::string line; std::getline(log, line);)
      if (std::regex_match(line, match, request))
        times[match.str(2) + match.str(3)].push_back(std::stod(match.str(4)));
    for (auto &[path, list] : times) std::sort(list.begin(), list.end());
    if (times.empty()) return 1;
  }
}
