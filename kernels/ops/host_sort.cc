// Sort and top-k on the host. A scan collects a row's candidates in the order of their columns, and
// a stable sort of those follows. Whenever the candidates fill their room, all but the best k go,
// and later elements must beat the worst of those. So time is linear, and memory follows k.

#include <algorithm>
#include <vector>

#include "kernels/machine/wide_vectors.h"
#include "kernels/ops/host.h"
#include "kernels/ops/host_radix.h"

namespace truesum::ops {
namespace {

class RowSorter {
 public:
  explicit RowSorter(const SortJob& job)
      : job_(job),
        items_(std::min(size_t{job.columns}, 2 * (size_t{job.kept} + kChunk))),
        spare_(items_.size()) {}

  void Sort(int64_t row) {
    Collect(job_.Row(row));
    if (count_ > job_.kept && count_ > kFewItems) KeepBest();
    if (count_ <= kFewItems) {
      SortByRanking();
    } else {
      const auto key_of = [](Item item) { return item >> kKeyShift; };
      SortByDigit(items_.data(), count_, key_of, /*shift=*/0, /*bits=*/8, spare_.data());
      SortByDigit(spare_.data(), count_, key_of, /*shift=*/8, /*bits=*/8, items_.data());
    }
    const int64_t first = row * job_.kept;
    for (size_t i = 0; i < job_.kept; ++i) {
      job_.sorted[first + i] = static_cast<uint16_t>(items_[i]);
      if (job_.indices != nullptr)
        job_.indices[first + i] = static_cast<uint32_t>(items_[i] >> kColumnShift);
    }
  }

 private:
  // From the top, an item has the key, the column and the element, so items compare as they sort.
  using Item = uint64_t;
  static constexpr int kKeyShift = 48;
  static constexpr int kColumnShift = 16;
  static constexpr uint32_t kChunk = 64;
  static constexpr size_t kFewItems = 48;

  void Collect(const uint16_t* elements) {
    const Order order = job_.order;
    uint32_t bound = Order::kPadding;
    count_ = 0;
    for (uint32_t first = 0; first < job_.columns; first += kChunk) {
      const uint32_t length = std::min(kChunk, job_.columns - first);
      uint16_t keys[kChunk];
      uint16_t least = Order::kPadding;
      for (size_t i = 0; i < length; ++i) {
        keys[i] = static_cast<uint16_t>(order.Key(elements[first + i]));
        least = std::min(least, keys[i]);
      }
      if (least >= bound) continue;
      if (count_ + length > items_.size()) bound = KeepBest();
      Item* next = &items_[count_];
      for (size_t i = 0; i < length; ++i) {
        *next = Item{keys[i]} << kKeyShift | (first + i) << kColumnShift | elements[first + i];
        next += keys[i] < bound ? 1 : 0;
      }
      count_ = next - items_.data();
    }
  }

  // Returns the key of the worst item that stays. A histogram of each byte in turn finds it.
  uint32_t KeepBest() {
    uint32_t worst = 0;
    uint32_t wanted = job_.kept;  // Of the items whose keys begin as `worst` does.
    for (const int shift : {kKeyShift + 8, kKeyShift}) {
      uint32_t counts[256] = {};
      for (size_t i = 0; i < count_; ++i) {
        const Item digit = (items_[i] >> shift) - (worst << 8);
        if (digit < 256) ++counts[digit];
      }
      uint32_t digit = 0;
      while (counts[digit] < wanted) wanted -= counts[digit++];
      worst = worst << 8 | digit;
    }
    Item* next = items_.data();
    for (size_t i = 0; i < count_; ++i) {
      const Item key = items_[i] >> kKeyShift;
      const bool ties = key == worst && wanted > 0;
      wanted -= ties ? 1 : 0;
      *next = items_[i];
      next += key < worst || ties ? 1 : 0;
    }
    count_ = job_.kept;
    return worst;
  }

  // An item's place is the number of those that precede it, which takes no branch to count.
  void SortByRanking() {
    uint32_t orders[kFewItems];
    const auto count = static_cast<uint32_t>(count_);
    for (uint32_t i = 0; i < count; ++i)
      orders[i] = static_cast<uint32_t>(items_[i] >> kKeyShift) << 8 | i;
    for (uint32_t i = 0; i < count; ++i) {
      uint32_t place = 0;
      for (uint32_t other = 0; other < count; ++other) place += orders[other] < orders[i] ? 1 : 0;
      spare_[place] = items_[i];
    }
    items_.swap(spare_);
  }

  const SortJob job_;
  std::vector<Item> items_;
  std::vector<Item> spare_;
  size_t count_ = 0;
};

}  // namespace

void RunOnHost(const SortJob& job) {
  RowSorter sorter(job);
  WithWideVectors([&] {
    for (int64_t row = 0; row < job.rows; ++row) sorter.Sort(row);
  });
}

}  // namespace truesum::ops
