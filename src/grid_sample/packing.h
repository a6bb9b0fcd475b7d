#pragma once

#include "core/operation.h"
#include "grid_sample/cpu/kernels.h"

namespace voxlane::sampling {

/// With many channels, a tap is cheaper to read as one run of them than from each plane. Where
/// planes are small, a few batch items at a time are therefore copied to a tile that has its
/// channels last, and are read from there.
class Packing {
 public:
  /// Does not pack.
  Packing() = default;
  /// Packs if that is how the problem is read.
  Packing(const Problem& problem, ScratchLayout& shared);

  static bool pays(const Problem& problem);

  bool is_used() const { return items_ > 0; }

  /// Calls `work(call, blocks, scratch)` for about `tasks` ranges that cover `blocks`, with a call
  /// that reads the tile if there is one. Runs `coarse` along with them.
  template <class Work>
  void for_each(const Machine& machine, const Team& team, const Call& call, int64_t blocks,
                int64_t tasks, const Work& work, const Tasks& coarse = {}) const {
    const auto share_out = [&](const Call& own, Range range, int64_t count) {
      const auto run_part = [&](int64_t task, std::byte* scratch) {
        const Range part = share(range.size(), count, task);
        work(own, Range{range.begin + part.begin, range.begin + part.end}, scratch);
      };
      team.run(range.end == blocks ? coarse : Tasks(), {count, run_part});
    };
    if (!is_used()) return share_out(call, {0, blocks}, tasks);
    const Problem packed = as_packed(call.problem);
    for (int64_t first = 0; first < packed.batch; first += items_) {
      const Range items{first, std::min(first + items_, packed.batch)};
      const Range range{items.begin * packed.blocks(), items.end * packed.blocks()};
      share_out({packed, pack(machine, team, call, items), call.grid, call.output}, range,
                std::min(tasks, range.size()));
    }
  }

 private:
  static Problem as_packed(const Problem& problem);
  /// Returns where item 0 would lie.
  void* pack(const Machine& machine, const Team& team, const Call& call, Range items) const;

  /// Per tile.
  int64_t items_ = 0;
  int64_t tile_at_ = 0;
};

}  // namespace voxlane::sampling
