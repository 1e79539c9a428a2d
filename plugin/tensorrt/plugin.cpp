#include "tensorrt/plugin.h"

#include <algorithm>
#include <utility>

#include "kernels/error.h"
#include "tensorrt/log.h"
#include "tensorrt/node_type.h"

namespace detrt {
namespace {

using nvinfer1::DataType;
using nvinfer1::DynamicPluginTensorDesc;
using nvinfer1::PluginTensorDesc;

enum Position { kValue, kPositions, kWeights, kReference, kMaxInputs };

struct Input {
  const char* name;
  int32_t rank;
  bool always_fp32;
};

constexpr Input kFusedInputs[] = {
    {"value", 3, false}, {"offsets", 3, false}, {"logits", 3, false}, {"reference", 4, true}};
constexpr Input kPlainInputs[] = {{"value", 3, false}, {"locations", 3, true}, {"weights", 3, false}};

int32_t count_inputs(Form form) {
  return form == Form::kFused ? std::size(kFusedInputs) : std::size(kPlainInputs);
}

const Input& input(Form form, int32_t position) {
  return (form == Form::kFused ? kFusedInputs : kPlainInputs)[position];
}

bool is_supported(DataType value_type) {
  return value_type == DataType::kFLOAT || value_type == DataType::kHALF;
}

// Positions past the inputs are the output's.
DataType type_at(Form form, int32_t position, DataType value_type) {
  return position < count_inputs(form) && input(form, position).always_fp32 ? DataType::kFLOAT : value_type;
}

void check_counts(Form form, int32_t inputs, int32_t outputs) {
  require(inputs == count_inputs(form), "the node has ", inputs, " inputs, but takes ", count_inputs(form));
  require(outputs == 1, "the node has ", outputs, " outputs, but gives 1");
}

void check_rank(const Input& expected, int32_t rank) {
  require(rank == expected.rank, expected.name, " has ", rank, " axes, but must have ", expected.rank);
}

void check_value_type(DataType type) {
  require(is_supported(type), "value must be FP16 or FP32");
}

}  // namespace

Plugin::Plugin(std::string label, Attributes attributes)
    : label_(std::move(label)),
      attributes_(std::move(attributes)),
      fields_(attributes_.serialize()),
      collection_{static_cast<int32_t>(fields_.size()), fields_.data()} {}

nvinfer1::IPluginCapability* Plugin::getCapabilityInterface(nvinfer1::PluginCapabilityType type) noexcept {
  switch (type) {
    case nvinfer1::PluginCapabilityType::kCORE:
      return static_cast<IPluginV3OneCore*>(this);
    case nvinfer1::PluginCapabilityType::kBUILD:
      return static_cast<IPluginV3OneBuild*>(this);
    case nvinfer1::PluginCapabilityType::kRUNTIME:
      return static_cast<IPluginV3OneRuntime*>(this);
  }
  return nullptr;
}

nvinfer1::IPluginV3* Plugin::clone() noexcept {
  Plugin* copy = nullptr;
  guarded(label_.c_str(), [&] { copy = new Plugin(label_, attributes_); });
  return copy;
}

const char* Plugin::getPluginName() const noexcept {
  return node_type(form());
}

const char* Plugin::getPluginVersion() const noexcept {
  return kPluginVersion;
}

const char* Plugin::getPluginNamespace() const noexcept {
  return kPluginNamespace;
}

int32_t Plugin::getNbOutputs() const noexcept {
  return 1;
}

int32_t Plugin::getOutputDataTypes(DataType* output_types, int32_t output_count, const DataType* input_types,
                                   int32_t input_count) const noexcept {
  return guarded(label_.c_str(), [&] {
    check_counts(form(), input_count, output_count);
    check_value_type(input_types[kValue]);
    output_types[0] = input_types[kValue];
  });
}

int32_t Plugin::getOutputShapes(const nvinfer1::DimsExprs* inputs, int32_t input_count, const nvinfer1::DimsExprs*,
                                int32_t, nvinfer1::DimsExprs* outputs, int32_t output_count,
                                nvinfer1::IExprBuilder& builder) noexcept {
  return guarded(label_.c_str(), [&] {
    check_counts(form(), input_count, output_count);
    for (int32_t i = 0; i < input_count; ++i) check_rank(input(form(), i), inputs[i].nbDims);
    const detrt_problem problem = attributes_.problem();
    outputs[0].nbDims = 3;
    outputs[0].d[0] = inputs[kPositions].d[0];
    outputs[0].d[1] = inputs[kPositions].d[1];
    outputs[0].d[2] = builder.constant(problem.heads * problem.channels);
  });
}

bool Plugin::supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors, int32_t input_count,
                                       int32_t output_count) noexcept {
  if (input_count != count_inputs(form()) || output_count != 1 || position < 0 || position > input_count) return false;
  const DataType value_type = tensors[kValue].desc.type;
  const PluginTensorDesc& tensor = tensors[position].desc;
  return is_supported(value_type) && tensor.type == type_at(form(), position, value_type) &&
         tensor.format == nvinfer1::TensorFormat::kLINEAR;
}

// Fails the build on a fault in the static sizes. The rest waits for onShapeChange, when every size is known.
int32_t Plugin::configurePlugin(const DynamicPluginTensorDesc* inputs, int32_t input_count,
                                const DynamicPluginTensorDesc*, int32_t output_count) noexcept {
  return guarded(label_.c_str(), [&] {
    check_counts(form(), input_count, output_count);
    PluginTensorDesc one_query[kMaxInputs] = {};
    for (int32_t i = 0; i < input_count; ++i) {
      one_query[i] = inputs[i].desc;
      nvinfer1::Dims& shape = one_query[i].dims;
      check_rank(input(form(), i), shape.nbDims);
      shape.d[0] = 1;
      if (i != kValue) shape.d[1] = 1;
      if (std::count(shape.d, shape.d + shape.nbDims, -1) > 0) return;
    }
    check_shapes(form(), describe(one_query));
  });
}

int32_t Plugin::onShapeChange(const PluginTensorDesc* inputs, int32_t input_count, const PluginTensorDesc*,
                              int32_t output_count) noexcept {
  return guarded(label_.c_str(), [&] {
    check_counts(form(), input_count, output_count);
    check_shapes(form(), describe(inputs));
  });
}

int32_t Plugin::enqueue(const PluginTensorDesc* input_descriptions, const PluginTensorDesc*, const void* const* inputs,
                        void* const* outputs, void*, cudaStream_t stream) noexcept {
  return guarded(label_.c_str(), [&] {
    const detrt_problem problem = describe(input_descriptions);
    const detrt_status status =
        form() == Form::kFused ? detrt_attention(&problem, inputs[kValue], inputs[kPositions], inputs[kWeights],
                                                 static_cast<const float*>(inputs[kReference]), outputs[0], stream)
                               : detrt_sampling(&problem, inputs[kValue], static_cast<const float*>(inputs[kPositions]),
                                                inputs[kWeights], outputs[0], stream);
    if (status != DETRT_SUCCESS) throw Error(status, detrt_last_error());
  });
}

nvinfer1::IPluginV3* Plugin::attachToContext(nvinfer1::IPluginResourceContext*) noexcept {
  return clone();
}

const nvinfer1::PluginFieldCollection* Plugin::getFieldsToSerialize() noexcept {
  return &collection_;
}

detrt_problem Plugin::describe(const PluginTensorDesc* inputs) const {
  const DataType value_type = inputs[kValue].type;
  check_value_type(value_type);
  detrt_problem problem = attributes_.problem();
  problem.dtype = value_type == DataType::kHALF ? DETRT_FLOAT16 : DETRT_FLOAT32;
  problem.batch = inputs[kValue].dims.d[0];
  problem.tokens = inputs[kValue].dims.d[1];
  problem.value_stride = inputs[kValue].dims.d[2];
  problem.queries = inputs[kPositions].dims.d[1];

  for (int32_t i = 0; i < count_inputs(form()); ++i) {
    const Input& expected = input(form(), i);
    const nvinfer1::Dims& shape = inputs[i].dims;
    check_rank(expected, shape.nbDims);
    require(inputs[i].type == type_at(form(), i, value_type), expected.name,
            expected.always_fp32 ? " must be FP32" : " must have the type of value");
    require(shape.d[0] == problem.batch, expected.name, " has a batch of ", shape.d[0], ", but value has ",
            problem.batch);
    require(i == kValue || shape.d[1] == problem.queries, expected.name, " has ", shape.d[1], " queries, but ",
            input(form(), kPositions).name, " has ", problem.queries);
  }

  const int64_t position_columns = inputs[kPositions].dims.d[2];
  const int64_t weight_columns = inputs[kWeights].dims.d[2];
  if (form() == Form::kFused) {
    problem.offsets_stride = position_columns;
    problem.logits_stride = weight_columns;
    problem.reference_levels = inputs[kReference].dims.d[2];
    problem.reference_size = inputs[kReference].dims.d[3];
  } else {
    const int64_t points = problem.heads * problem.points;
    require(position_columns == 2 * points, "locations has ", position_columns, " columns, but must have ", 2 * points);
    require(weight_columns == points, "weights has ", weight_columns, " columns, but must have ", points);
  }
  return problem;
}

}  // namespace detrt
