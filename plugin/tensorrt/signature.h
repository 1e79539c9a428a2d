// The inputs and the output of each node type: their number, types and shapes.
#pragma once

#include <NvInferRuntime.h>

#include <cstdint>

#include "tensorrt/attributes.h"

namespace detrt {

// The order of the inputs. The plain form has no reference.
enum Position { kValue, kPositions, kWeights, kReference, kMaxInputs };

int32_t count_inputs(Form form);

// Whether the tensor at `position`, counted through the inputs and then the output, may have this type.
bool accepts_type(Form form, int32_t position, nvinfer1::DataType type, nvinfer1::DataType value_type);

// The rest throw Error. Those that take `inputs` assume that check_counts has passed.

void check_counts(Form form, int32_t inputs, int32_t outputs);

nvinfer1::DataType output_type(nvinfer1::DataType value_type);

// `columns` is heads * channels.
nvinfer1::DimsExprs output_shape(Form form, const nvinfer1::DimsExprs* inputs, const nvinfer1::IDimensionExpr* columns);

// The problem that these inputs pose, if they agree with each other.
detrt_problem describe(const Attributes& attributes, const nvinfer1::PluginTensorDesc* inputs);

// Checks what is known while an engine is built, when any size may still be -1.
void check_static_shapes(const Attributes& attributes, const nvinfer1::DynamicPluginTensorDesc* inputs);

}  // namespace detrt
