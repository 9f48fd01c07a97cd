#include "wire.hpp"

#include <charconv>

#include "spaces.hpp"

namespace policy_bridge::detail {
namespace {

constexpr std::string_view magic("PBB\x01", 4);
constexpr std::size_t length_at = 4, id_at = 8, prefix_size = 24;
constexpr std::size_t max_tensor_bytes = std::size_t{1} << 30;

std::size_t padded(std::size_t size) { return (size + 7) / 8 * 8; }

const char* name_of(Dtype dtype) {
  return dtype == Dtype::float32 ? "float32" : dtype == Dtype::uint8 ? "uint8" : "int64";
}

void append_count(std::string& json, std::size_t count) {
  char digits[24];
  json.append(digits, std::to_chars(digits, digits + sizeof digits, count).ptr);
}

/// The bytes in one number, or 0 for a type that the protocol lacks.
std::size_t width_of(std::string_view dtype) {
  if (dtype == "int8" || dtype == "uint8" || dtype == "bool") return 1;
  if (dtype == "int16" || dtype == "uint16") return 2;
  if (dtype == "float32" || dtype == "int32" || dtype == "uint32") return 4;
  return dtype == "float64" || dtype == "int64" || dtype == "uint64" ? 8 : 0;
}

struct ListedTensor {
  std::string_view name, dtype;
  std::size_t offset, rows, count;
};

Status list_tensors(const Json& entries, std::vector<ListedTensor>& tensors, std::size_t& size) {
  size = 0;
  for (const Json& entry : entries.items) {
    ListedTensor tensor{entry["name"].text, entry["dtype"].text, size, 0, 1};
    const std::size_t width = width_of(tensor.dtype);
    if (width == 0) return refuse("bad_reply", "'", tensor.name, "' has an unknown dtype");
    for (const Json& item : entry["shape"].items) {
      const auto extent = item.count(1, max_tensor_bytes / width / tensor.count);
      if (!extent) return refuse("bad_reply", "'", tensor.name, "' has an impossible shape");
      if (tensor.rows == 0) tensor.rows = *extent;
      tensor.count *= *extent;
    }
    size += padded(tensor.count * width);
    if (size > max_tensor_bytes) return refuse("bad_reply", "its tensors are impossibly large");
    tensors.push_back(tensor);
  }
  return {};
}

}  // namespace

RequestWriter::RequestWriter(const Server& server) : addressing_("{") {
  for (const auto& [key, value] :
       {std::pair{"\"policy\":", &server.policy}, {"\"token\":", &server.token}}) {
    if (value->empty()) continue;
    addressing_ += key;
    append_json_string(addressing_, *value);
    addressing_ += ',';
  }
}

Pieces RequestWriter::describe(std::uint64_t id) {
  header_ = addressing_ + R"("op":"describe"})";
  begin_message(id, -1);
  return pieces_;
}

Pieces RequestWriter::step(std::uint64_t id, const Batch& batch, const Description& description) {
  header_.assign(addressing_).append(R"("revision":)");
  append_json_string(header_, description.revision);
  header_ += R"(,"tensors":[)";
  for (const ObservationInfo& info : description.observations) {
    const char* dtype = name_of(travelling_dtype(info.space));
    list_tensor("obs/", info.name, dtype, batch.agents, info.space.shape);
  }
  for (std::size_t i = 0; i < batch.masks.size(); ++i) {
    const ActionInfo& action = description.actions[i];
    if (batch.masks[i].empty()) continue;
    list_tensor("mask/", action.name, "bool", batch.agents, {&action.mask_size, 1});
  }
  if (description.state_size > 0) {
    list_tensor("state", {}, "float32", batch.agents, {&description.state_size, 1});
  }
  header_.back() = ']';
  header_ += '}';

  begin_message(id, batch.seed ? static_cast<std::int64_t>(*batch.seed) : -1);
  for (const Bytes& rows : batch.observations) add_tensor(rows.data(), rows.size());
  for (const Bytes& rows : batch.masks) add_tensor(rows.data(), rows.size());
  add_tensor(batch.state.data(), batch.state.size() * sizeof(float));
  return pieces_;
}

std::uint64_t RequestWriter::bytes_per_agent(const Description& description) {
  std::uint64_t size = description.state_size * sizeof(float);
  for (const ObservationInfo& info : description.observations) {
    size += info.space.size * size_of(travelling_dtype(info.space));
  }
  for (const ActionInfo& action : description.actions) size += action.mask_size;
  return size;
}

std::uint64_t RequestWriter::overhead(const Description& description) const {
  constexpr std::uint64_t for_each_tensor = 1024;
  const std::size_t tensors = description.observations.size() + description.actions.size() + 1;
  return addressing_.size() + tensors * for_each_tensor;
}

void RequestWriter::list_tensor(const char* prefix, const std::string& name, const char* dtype,
                                std::size_t agents, Span<std::size_t> shape) {
  header_ += R"({"name":)";
  const std::size_t inside_quotes = header_.size() + 1;
  append_json_string(header_, name);
  header_.insert(inside_quotes, prefix);
  header_.append(R"(,"dtype":")").append(dtype).append(R"(","shape":[)");
  append_count(header_, agents);
  for (const std::size_t extent : shape) append_count(header_ += ',', extent);
  header_ += "]},";
}

void RequestWriter::begin_message(std::uint64_t id, std::int64_t seed) {
  header_.resize(padded(header_.size()), ' ');
  start_.assign(magic.begin(), magic.end());
  append(start_, static_cast<std::uint32_t>(header_.size()));
  append(start_, id);
  append(start_, seed);
  append(start_, header_.data(), header_.size());
  pieces_.assign(1, start_);
}

void RequestWriter::add_tensor(const void* data, std::size_t size) {
  static constexpr std::uint8_t zeros[8] = {};
  pieces_.emplace_back(static_cast<const std::uint8_t*>(data), size);
  pieces_.emplace_back(zeros, padded(size) - size);
}

std::optional<Reply> Reply::from(Span<std::uint8_t> message) {
  if (message.size() < prefix_size) return {};
  if (std::memcmp(message.data(), magic.data(), magic.size()) != 0) return {};
  return Reply{load<std::uint64_t>(message.data() + id_at), message};
}

Status Reply::split(std::string_view& header, Span<std::uint8_t>& tensors) const {
  const std::size_t length = load<std::uint32_t>(bytes.data() + length_at);
  const std::size_t rest = bytes.size() - prefix_size;
  if (length > rest) return refuse("bad_reply", "its header runs past its end");
  header = {reinterpret_cast<const char*>(bytes.data()) + prefix_size, length};
  tensors = {bytes.data() + prefix_size + length, rest - length};
  return {};
}

Status read_header(std::string_view header, Json& fields) {
  auto parsed = parse_json(header);
  if (!parsed) return refuse("bad_reply", "its header is not JSON, or is past a limit");
  fields = std::move(*parsed);
  if (fields["ok"].is_true()) return {};
  const Json& error = fields["error"];
  if (error["code"].text.empty()) return refuse("bad_reply", "it has neither 'ok' nor an error");
  return {error["code"].text, error["message"].text};
}

Status StepReader::read(const Reply& reply, const Description& description, Batch& batch) {
  std::string_view header;
  Span<std::uint8_t> data;
  if (Status status = reply.split(header, data); !status.ok()) return status;
  if (batch.agents != agents_ || header != header_) {
    forget();
    if (Status status = lay_out(header, description, batch.agents); !status.ok()) return status;
    header_ = header;
    agents_ = batch.agents;
  }
  if (data.size() != size_) {
    return refuse("bad_reply", "expected ", size_, " bytes of tensors, got ", data.size());
  }
  for (std::size_t i = 0; i < batch.state.size(); ++i) {
    batch.state[i] = load<float>(data.data() + slots_.back().offset, i);
    if (!is_finite(batch.state[i])) return refuse("bad_reply", "its state is not finite");
  }
  return copy_actions(data.data(), description, batch);
}

Status StepReader::lay_out(std::string_view header, const Description& description,
                           std::size_t agents) {
  Json fields;
  if (Status status = read_header(header, fields); !status.ok()) return status;
  if (fields["revision"].is_text() && fields["revision"].text != description.revision) {
    return refuse("stale_state", "the server's policy has been replaced.");
  }
  std::vector<ListedTensor> tensors;
  if (Status status = list_tensors(fields["tensors"], tensors, size_); !status.ok()) return status;
  slots_.clear();
  const auto place = [&](const std::string& name, std::size_t size, bool floats) {
    const ListedTensor* tensor = find_named(tensors, name);
    if (!tensor || tensor->rows != agents || tensor->count / agents != size ||
        (floats ? tensor->dtype != "float32"
                : tensor->dtype != "int64" && tensor->dtype != "int8")) {
      return refuse("bad_reply", "expected '", name, "' to hold ", agents, " rows of ", size,
                    floats ? " floats" : " integers");
    }
    slots_.push_back({tensor->offset, width_of(tensor->dtype)});
    return Status{};
  };
  for (const ActionInfo& action : description.actions) {
    Status status = place("action/" + action.name, action.space.size, holds_floats(action.space));
    if (!status.ok()) return status;
  }
  return description.state_size > 0 ? place("state", description.state_size, true) : Status{};
}

Status StepReader::copy_actions(const std::uint8_t* data, const Description& description,
                                Batch& batch) const {
  const std::size_t row_size = action_size(description);
  batch.actions.resize(batch.agents * row_size);
  float* column = batch.actions.data();
  for (std::size_t index = 0; index < description.actions.size(); ++index) {
    const Space& space = description.actions[index].space;
    const std::uint8_t* numbers = data + slots_[index].offset;
    const std::size_t width = slots_[index].width;
    for (std::size_t agent = 0, at = 0; agent < batch.agents; ++agent) {
      for (std::size_t i = 0; i < space.size; ++i, ++at) {
        const double number =
            width == 1 ? load<std::int8_t>(numbers, at)
                       : number_at(numbers, width == 4 ? Dtype::float32 : Dtype::int64, at);
        const auto value = static_cast<float>(number);
        if (width == 4 ? !is_finite(value) : !is_whole_action(space, i, number)) {
          return refuse("bad_reply", "action '", description.actions[index].name, "' is ", number,
                        ", which is outside its space or more than a float holds exactly");
        }
        column[agent * row_size + i] = value;
      }
    }
    column += space.size;
  }
  return {};
}

}  // namespace policy_bridge::detail
