#include "cases/catalog.h"

#include "cases/random.h"
#include "kernels/error.h"

namespace detrt::cases {
namespace {

// A named change to a case.
struct Option {
  const char* name;
  void (*apply)(Case&);
};

// Returns the Cartesian product: a copy of each case with each option applied.
std::vector<Case> combine(const std::vector<Case>& cases, const std::vector<Option>& options) {
  std::vector<Case> combined;
  for (const Case& base : cases) {
    for (const Option& option : options) {
      Case& next = combined.emplace_back(base);
      next.name += (base.name.empty() ? "" : "_") + std::string(option.name);
      next.seed = combined.size();
      option.apply(next);
    }
  }
  return combined;
}

void set_head(Case& c, int32_t channels, const char* variant) {
  c.channels = channels;
  c.variant = variant;
}

void expect_variant_for_any_points(Case& c) {
  const bool has_own = c.channels == 16 || c.channels == 32 || c.channels == 64;
  c.variant = has_own ? concat("d", c.channels) : "general";
}

// Use this for a number of points that has no variant of its own.
void set_levels(Case& c, const std::vector<Level>& levels) {
  c.levels = levels;
  expect_variant_for_any_points(c);
}

// Of the variants for a fixed number of points, only those for 16 take a reference for each level.
void set_reference_per_level(Case& c) {
  c.reference_per_level = true;
  const bool is_unchanged = c.variant.empty() || c.variant.find("p16") != std::string::npos;
  if (c.form == Form::kFused && c.levels.size() > 1 && !is_unchanged) expect_variant_for_any_points(c);
}

void set_six_points(Case& c, int32_t channels, const char* variant) {
  c.levels = {{7, 9, 4}, {4, 5, 2}};
  set_head(c, channels, variant);
}

void set_split(Case& c) {
  c.schedule = DETRT_SCHEDULE_SPLIT;
  c.variant += "_split";
}

void set_query_per_pixel(Case& c) {
  c.queries = 0;
  for (const Level& level : c.levels) c.queries += level.height * level.width;
}

void set_sixteen_points(Case& c) {
  c.levels = {{9, 10, 4}, {4, 5, 5}, {2, 3, 4}, {1, 2, 3}};
  set_head(c, 32, "d32p16");
}

void set_tiled(Case& c) {
  set_query_per_pixel(c);
  c.schedule = DETRT_SCHEDULE_TILED;
  c.variant += "_tiled";
}

void set_queries(Case& c, int32_t batch, int32_t queries) {
  c.batch = batch;
  c.queries = queries;
  c.heads = 1;
  c.variant = c.variant.substr(0, c.variant.find("_tiled"));
}

void set_columns(Case& c, int32_t value_column, int32_t unread_columns) {
  c.value_column = value_column;
  c.offsets_column = 3;
  c.logits_column = 5;
  c.unread_columns = unread_columns;
  if (value_column % 8 != 0 || unread_columns % 8 != 0) c.variant = "general";
}

void set_misalignment(Case& c, int32_t input_misalignment, int32_t output_misalignment) {
  c.input_misalignment = input_misalignment;
  c.output_misalignment = output_misalignment;
  // A head of 14 channels is loaded two at a time.
  if (c.channels != 14 || input_misalignment % 2 != 0 || output_misalignment % 2 != 0) c.variant = "general";
}

void set_model(Case& c, int32_t heads, const std::vector<Level>& levels) {
  c.batch = 1;
  c.queries = 300;
  c.heads = heads;
  c.levels = levels;
  c.unread_tokens = 0;
}

const std::vector<Option> kForms{{"fused", [](Case& c) { c.form = Form::kFused; }},
                                 {"plain", [](Case& c) { c.form = Form::kPlain; }}};

const std::vector<Option> kTypes{{"fp32", [](Case& c) { c.dtype = DETRT_FLOAT32; }},
                                 {"fp16", [](Case& c) { c.dtype = DETRT_FLOAT16; }}};

const std::vector<Option> kVariants{
    {"d8p6", [](Case& c) { set_six_points(c, 8, "d8p6"); }},
    {"d8p6_split", [](Case& c) { set_six_points(c, 8, "d8p6"), set_split(c); }},
    {"d12p6", [](Case& c) { set_six_points(c, 12, "d12p6"); }},
    {"d14p6", [](Case& c) { set_six_points(c, 14, "d14p6"); }},
    {"d16", [](Case& c) { c.levels = {{5, 8, 4}, {3, 4, 5}}, set_head(c, 16, "d16"); }},
    {"d16p2", [](Case& c) { c.levels = {{7, 9, 2}}, set_head(c, 16, "d16p2"); }},
    {"d16p12", [](Case& c) { set_head(c, 16, "d16p12"); }},
    {"d16p12_split", [](Case& c) { set_head(c, 16, "d16p12"), set_split(c); }},
    {"d24p12", [](Case& c) { set_head(c, 24, "d24p12"); }},
    {"d24p12_split", [](Case& c) { set_head(c, 24, "d24p12"), set_split(c); }},
    {"d28p12", [](Case& c) { set_head(c, 28, "d28p12"); }},
    {"d32", [](Case& c) { set_levels(c, {{5, 8, 3}, {3, 4, 7}, {2, 2, 3}}), set_head(c, 32, "d32"); }},
    {"d32p12", [](Case& c) { set_head(c, 32, "d32p12"); }},
    {"d32p12_split", [](Case& c) { set_head(c, 32, "d32p12"), set_split(c); }},
    {"d32p16", set_sixteen_points},
    {"d32p16_split", [](Case& c) { set_sixteen_points(c), set_split(c); }},
    {"d64", [](Case& c) { set_head(c, 64, "d64"); }},
    {"d5", [](Case& c) { set_head(c, 5, "general"); }},
    {"d37", [](Case& c) { set_head(c, 37, "general"); }},
};

// The tiled variant is not in kVariants, because it needs too many queries for a huge case.
const Option kTiledVariant{"d32p16_tiled", [](Case& c) { c.heads = 1, set_sixteen_points(c), set_tiled(c); }};

const std::vector<Option> kConditions{
    {"dense", [](Case& c) { c.unread_tokens = 0; }},
    {"borders", [](Case& c) { c.locations = Locations::kBorders; }},
    {"far_outside", [](Case& c) { c.locations = Locations::kFar; }},
    {"locations_not_finite", [](Case& c) { c.locations = Locations::kNotFinite; }},
    {"values_not_finite", [](Case& c) { c.poison = Poison::kValues; }},
    {"weights_not_finite", [](Case& c) { c.poison = Poison::kWeights; }},
    {"shuffled_points", [](Case& c) { c.shuffled_points = true; }},
    {"one_query", [](Case& c) { set_queries(c, 1, 1); }},
    {"several_blocks", [](Case& c) { set_queries(c, 2, 35); }},
    {"one_point", [](Case& c) { set_levels(c, {{3, 2, 1}}); }},
    {"thin_levels", [](Case& c) { set_levels(c, {{1, 1, 2}, {1, 6, 2}, {3, 3, 0}, {5, 1, 3}}); }},
    {"most_points", [](Case& c) { c.heads = 1, set_levels(c, std::vector<Level>(DETRT_MAX_LEVELS, {3, 4, 8})); }},
    {"aligned_columns", [](Case& c) { set_columns(c, 24, 8); }},
    {"odd_column", [](Case& c) { set_columns(c, 1, 7); }},
    {"odd_stride", [](Case& c) { set_columns(c, 0, 1); }},
    {"shifted_inputs", [](Case& c) { set_misalignment(c, 1, 0); }},
    {"shifted_output", [](Case& c) { set_misalignment(c, 0, 2); }},
};

const std::vector<Option> kFusedConditions{
    {"point_reference", [](Case& c) { c.reference_size = 2; }},
    {"box_per_level", set_reference_per_level},
    {"point_per_level", [](Case& c) { set_reference_per_level(c), c.reference_size = 2; }},
    {"huge_logits", [](Case& c) { c.logit_spread = 60000; }},
};

const std::vector<Option> kModels{
    {"rtdetr_640",
     [](Case& c) { set_model(c, 8, {{80, 80, 4}, {40, 40, 4}, {20, 20, 4}}), set_head(c, 32, "d32p12"); }},
    {"dfine_512x800",
     [](Case& c) { set_model(c, 8, {{64, 100, 3}, {32, 50, 6}, {16, 25, 3}}), set_head(c, 32, "d32p12"); }},
    {"dfine_n", [](Case& c) { set_model(c, 8, {{40, 40, 6}, {20, 20, 6}}), set_head(c, 16, "d16p12"); }},
    {"deimv2_atto", [](Case& c) { set_model(c, 8, {{20, 20, 4}, {10, 10, 2}}), set_head(c, 8, "d8p6"); }},
    {"deimv2_pico", [](Case& c) { set_model(c, 8, {{40, 40, 4}, {20, 20, 2}}), set_head(c, 14, "d14p6"); }},
    {"rfdetr", [](Case& c) { set_model(c, 16, {{40, 40, 2}}), set_head(c, 16, "d16p2"); }},
    {"encoder_200x333",
     [](Case& c) {
       set_model(c, 2, {{25, 42, 4}, {13, 21, 4}, {7, 11, 4}, {4, 6, 4}}), set_head(c, 32, "d32p16"), set_tiled(c);
     }},
};

// The tenth row starts past element 2^31 and byte 2^32. The offsets have 10 rows, and the value 10 for each image.
constexpr int64_t kHugePadding = 240'000'000;
const std::vector<Option> kHugeTensors{
    {"huge_value", [](Case& c) { c.value_row_padding = kHugePadding, set_levels(c, {{3, 3, 9}}); }},
    {"huge_offsets_and_logits", [](Case& c) { c.query_row_padding = kHugePadding; }},
};

// Randomizes the parameters that are neither sizes nor alignments.
void randomize_conditions(Case& c, Random& random) {
  c.shuffled_points = random.chance(0.5);
  if (random.chance(0.5)) set_reference_per_level(c);
  c.reference_size = random.pick({2, 4});
  c.locations = random.pick({Locations::kAround, Locations::kBorders, Locations::kFar, Locations::kNotFinite});
  c.unread_tokens = random.integer(0, 2);
  for (int32_t* size : {&c.offsets_column, &c.logits_column}) *size = random.integer(0, 9);
}

// Returns a case for the same variant with random shapes and strides. Its points are spread over one to five levels.
Case randomize_shapes(const Case& base, uint32_t repetition) {
  Case c = base;
  c.name = concat(base.name, "_random_", repetition);
  c.seed = 100 * base.seed + repetition;
  Random random(c.seed);
  c.batch = random.integer(1, 2);
  c.queries = random.integer(10, 40);
  c.heads = random.integer(1, 2);
  c.levels.resize(random.integer(1, 5));
  for (Level& level : c.levels) level = {random.integer(1, 10), random.integer(1, 18), 0};
  for (const Level& level : base.levels) {
    for (int32_t point = 0; point < level.points; ++point) ++c.levels[random.integer(0, c.levels.size() - 1)].points;
  }
  if (c.schedule == DETRT_SCHEDULE_TILED) set_query_per_pixel(c);
  randomize_conditions(c, random);
  for (int32_t* size : {&c.value_column, &c.unread_columns, &c.input_misalignment}) *size = 8 * random.integer(0, 2);
  return c;
}

Case random_case(uint32_t seed) {
  Random random(seed);
  Case c;
  c.name = concat("random_", seed);
  c.seed = seed;
  c.form = random.pick({Form::kFused, Form::kPlain});
  c.dtype = random.pick({DETRT_FLOAT32, DETRT_FLOAT16});
  c.batch = random.integer(1, 3);
  c.queries = random.integer(1, 20);
  c.heads = random.integer(1, 3);
  c.channels = random.pick({16, 32, 64, random.integer(1, 70)});
  c.levels.resize(random.integer(1, 5));
  for (Level& level : c.levels) level = {random.integer(1, 12), random.integer(1, 12), random.integer(1, 6)};
  c.schedule = DETRT_SCHEDULE_AUTO;
  randomize_conditions(c, random);
  for (int32_t* size : {&c.value_column, &c.unread_columns, &c.input_misalignment, &c.output_misalignment}) {
    *size = random.chance(0.1) ? random.integer(1, 7) : 8 * random.integer(0, 2);
  }
  return c;
}

}  // namespace

std::vector<Case> small_cases() {
  std::vector<Option> variants = kVariants;
  variants.push_back(kTiledVariant);
  const auto variants_of = [&](const std::vector<Option>& forms) {
    return combine(combine(combine({Case{}}, forms), kTypes), variants);
  };
  std::vector<Case> cases = combine(variants_of(kForms), kConditions);
  for (const Case& fused : combine(variants_of({kForms.front()}), kFusedConditions)) cases.push_back(fused);
  for (uint32_t seed = 1; seed <= 100; ++seed) cases.push_back(random_case(seed));
  for (const Case& base : variants_of(kForms)) {
    for (uint32_t repetition = 1; repetition <= 4; ++repetition) cases.push_back(randomize_shapes(base, repetition));
  }
  return cases;
}

std::vector<Case> model_cases() {
  return combine(combine({Case{}}, kModels), kTypes);
}

std::vector<Case> huge_cases() {
  Case base;
  base.dtype = DETRT_FLOAT16;
  return combine(combine({base}, kVariants), kHugeTensors);
}

}  // namespace detrt::cases
