// The file is an envelope round the buffers that its header lists, in row-major
// order.

#include "runtime/core/SavedState.h"

#include "runtime/core/Envelope.h"
#include "runtime/core/Files.h"
#include "runtime/cpu/Strided.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace fusestep::runtime {
namespace {

constexpr Preamble savedState("FUSESTEP", 1);

template <typename T> Bytes asBytes(const T &value) {
  return std::as_bytes(std::span(&value, 1));
}

/// What must agree between a saved parameter and the one that receives it.
json::object describeParam(Optimizer &optimizer, Param &param) {
  naming(param.label, [&] { optimizer.choosePlan(param); });
  json::array state;
  for (const States::Need &need : param.state.needs)
    state.emplace_back(need.binding->name + ": " + need.layout.formatType());
  return {{"group", param.group},
          {"shape", formatShape(param.weight->shape)},
          {"settings",
           json::value_from(
               optimizer.groups[param.group].getVariant(*param.outline))},
          {"state", std::move(state)}};
}

double readHyper(Optimizer &optimizer, const Group &group, size_t slot) {
  const Tensor *bound = group.getBoundHyper(slot);
  return bound ? optimizer.readReal(*bound) : group.getHypers()[slot];
}

json::object describeHypers(Optimizer &optimizer, const Group &group) {
  json::object hypers;
  for (const Rule::Hyper &hyper : optimizer.rule->hypers) {
    json::array &values = hypers[hyper.name].emplace_array();
    for (size_t i = 0; i < hyper.defaults.size(); ++i)
      values.emplace_back(
          formatReal(readHyper(optimizer, group, hyper.slot + i)));
  }
  return hypers;
}

/// The values of the state that exists.
json::object describeCommons(Optimizer &optimizer, size_t group) {
  json::object values;
  for (const fusestep_state &state :
       optimizer.findCommons(group).state.describe())
    if (state.tensor.data)
      values[state.name] =
          formatReal(optimizer.readReal(importTensor(state.tensor)));
  return values;
}

void complete(Optimizer &optimizer, Param &param) {
  param.complete(optimizer.allocate);
  for (const States::Need &need : param.state.needs)
    if (need.layout.isOnGpu() && !need.binding->tensor->contiguous)
      throw Error(FUSESTEP_UNSUPPORTED, "the state '", need.binding->name,
                  "' is on a GPU and not contiguous");
}

/// Copies `count` elements from number `first` to the host.
void read(Optimizer &optimizer, const Tensor &tensor, int64_t first,
          int64_t count, std::byte *to) {
  const int64_t size = getSize(tensor.dtype);
  if (tensor.isOnGpu())
    optimizer.getGpu(tensor.device.index)
        .download(to, tensor.data + (first * size), count * size);
  else
    cpu::gather(tensor, first, count, to);
}

/// Fills a tensor from the host or, if `from` is null, with zeros.
void fill(Optimizer &optimizer, const Tensor &tensor, const std::byte *from) {
  if (tensor.isOnGpu()) {
    cuda::Backend &gpu = optimizer.getGpu(tensor.device.index);
    if (from)
      gpu.upload(tensor.data, from, tensor.countBytes());
    else
      gpu.clear(tensor.data, tensor.countBytes());
  } else if (from) {
    cpu::scatter(tensor, 0, tensor.elements, from);
  } else {
    cpu::fillZero(tensor);
  }
}

void expectEqual(std::string_view what, const json::value &saved,
                 const json::value &present) {
  if (saved != present)
    refuse("the saved ", what, " is ", saved, ", and the optimizer's is ",
           present);
}

std::vector<Group> readGroups(const Optimizer &optimizer,
                              const json::array &saved) {
  expectEqual("number of groups", saved.size(), optimizer.groups.size());
  std::vector<Group> groups = optimizer.groups;
  for (size_t index = 0; index < groups.size(); ++index)
    for (const Rule::Hyper &hyper : optimizer.rule->hypers) {
      std::vector<double> values;
      for (const json::value &text : saved[index].at(hyper.name).as_array())
        values.push_back(parseReal(text));
      if (!groups[index].getBoundHyper(hyper.slot))
        groups[index].setHyper(hyper.name, values);
    }
  return groups;
}

/// Where each state tensor is to be copied from; null stands for zeros.
using Copies = std::vector<std::pair<const Tensor *, const std::byte *>>;

void matchParam(Optimizer &optimizer, Param &param, const json::value &saved,
                Bytes &buffers, Copies &copies) {
  const json::object present = describeParam(optimizer, param);
  const bool started = member<bool>(saved, "started");
  naming(param.label, [&] {
    for (const auto &[key, value] : present)
      expectEqual(key, saved.at(key), value);
    if (started || param.state.isStarted())
      complete(optimizer, param);
  });
  for (const States::Need &need : param.state.needs) {
    const size_t size = started ? need.layout.countBytes() : 0;
    if (size > buffers.size())
      refuse("it is shorter than its header says");
    if (need.binding->tensor)
      copies.emplace_back(&*need.binding->tensor,
                          started ? buffers.data() : nullptr);
    buffers = buffers.subspan(size);
  }
}

/// `values` keeps what `copies` points to. What was not saved is zero.
void matchCommons(Optimizer &optimizer, size_t group, const json::object &saved,
                  std::deque<double> &values, Copies &copies) {
  States &state = optimizer.findCommons(group).state;
  if (saved.empty() && !state.isStarted())
    return;
  naming(concat("group ", group), [&] { state.complete(optimizer.allocate); });
  for (const States::Need &need : state.needs) {
    const json::value *text = saved.if_contains(need.binding->name);
    values.push_back(text ? parseReal(*text) : 0);
    copies.emplace_back(&*need.binding->tensor, asBytes(values.back()).data());
  }
}

void restore(Optimizer &optimizer, Bytes file) {
  const json::value header =
      openEnvelope(file, savedState, "saved fusestep state");
  expectEqual("rule", header.at("rule"), json::string(optimizer.rule->name));
  std::vector<Group> groups =
      readGroups(optimizer, header.at("groups").as_array());
  const json::array &params = header.at("params").as_array();
  expectEqual("number of parameters", params.size(), optimizer.params.size());
  Copies copies;
  for (size_t index = 0; index < params.size(); ++index)
    matchParam(optimizer, optimizer.params[index], params[index], file, copies);
  if (!file.empty())
    refuse("it is longer than its header says");
  // The saved hyperparameters decide whether a group has a `grad_norm`.
  std::swap(optimizer.groups, groups);
  std::deque<double> values;
  try {
    for (size_t group = 0; group < groups.size(); ++group)
      matchCommons(optimizer, group, header.at("commons").at(group).as_object(),
                   values, copies);
  } catch (...) {
    // Plans go back too, since a later change would reuse the revision.
    optimizer.groups = std::move(groups);
    for (size_t group = 0; group < optimizer.groups.size(); ++group)
      optimizer.findCommons(group);
    throw;
  }

  for (Param &param : optimizer.params) {
    param.ahead = nullptr;
    if (param.state.isStarted())
      param.state.commit();
  }
  for (Commons &shared : optimizer.commons)
    shared.state.commit();
  for (const auto &[tensor, source] : copies)
    fill(optimizer, *tensor, source);
}

} // namespace

void saveState(Optimizer &optimizer, const std::string &path) {
  json::array groups;
  json::array commons;
  for (const Group &group : optimizer.groups) {
    groups.emplace_back(describeHypers(optimizer, group));
    commons.emplace_back(describeCommons(optimizer, commons.size()));
  }
  json::array params;
  std::vector<const Tensor *> tensors;
  for (Param &param : optimizer.params) {
    if (param.ahead)
      refuse(param.label, " has been stepped by itself, and its group has not; "
                          "step the optimizer before saving");
    json::object description = describeParam(optimizer, param);
    description["started"] = param.state.isStarted();
    params.emplace_back(std::move(description));
    if (!param.state.isStarted())
      continue;
    naming(param.label, [&] { complete(optimizer, param); });
    param.state.commit();
    for (const States::Need &need : param.state.needs)
      tensors.push_back(&*need.binding->tensor);
  }
  const std::string header =
      json::serialize(json::object{{"rule", optimizer.rule->name},
                                   {"groups", std::move(groups)},
                                   {"commons", std::move(commons)},
                                   {"params", std::move(params)}});

  FileDraft file(path);
  XXH3_state_t hash{};
  XXH3_64bits_reset(&hash);
  const auto write = [&](Bytes bytes) {
    XXH3_64bits_update(&hash, bytes.data(), bytes.size());
    file.write(bytes);
  };
  Preamble preamble = savedState;
  preamble.headerBytes = header.size();
  write(asBytes(preamble));
  write(std::as_bytes(std::span(header)));
  std::vector<std::byte> tile(size_t{1} << 20);
  for (const Tensor *tensor : tensors) {
    const int64_t size = getSize(tensor->dtype);
    for (int64_t first = 0, count = 0; first < tensor->elements;
         first += count) {
      count = std::min(tensor->elements - first, std::ssize(tile) / size);
      read(optimizer, *tensor, first, count, tile.data());
      write(std::span(tile).first(count * size));
    }
  }
  file.write(asBytes(XXH3_64bits_digest(&hash)));
  file.commit();
}

void restoreState(Optimizer &optimizer, const std::string &path) {
  const MappedFile file(path);
  unpack("cannot restore '" + path + "'", [&] {
    optimizer.transact([&] { restore(optimizer, file.getBytes()); });
  });
}

} // namespace fusestep::runtime
