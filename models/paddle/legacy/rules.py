"""For each operator of Paddle 2, the lowering that serves it and where its operands are."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Rule(NamedTuple):
    """`inputs` are the lowering's, in order. Each is the first given of some slots or @attributes.

    An input that starts with = is an output's slot, whose variable is changed in place.
    `outputs` are slots, with * for a list. `defaults` are for the attributes that older releases
    did not write, and `renamed` gives an attribute's new name. `unused` inputs only serve training.
    """

    op: str
    inputs: list[list[str]]
    outputs: list[str]
    defaults: Mapping[str, Any]
    renamed: Mapping[str, str]
    unused: list[str]


RULES: dict[str, Rule] = {}


def _rule(
    types: str,
    inputs: str = "X",
    outputs: str = "Out",
    renamed: str = "",
    unused: str = "",
    **defaults: Any,
) -> None:
    """In `types` and `renamed`, OLD>NEW is a change of name."""
    operands = [each.split("|") for each in inputs.split()]
    names = dict(each.split(">") for each in renamed.split())
    for old, _, new in (each.partition(">") for each in types.split()):
        RULES[old] = Rule(new or old, operands, outputs.split(), defaults, names, unused.split())


# Elementwise
_rule(
    "abs assign bitwise_not ceil cos erf exp expm1 floor isfinite_v2>isfinite isinf_v2>isinf "
    "isnan_v2>isnan log log10 log1p log2 logical_not logsigmoid mish reciprocal relu rsqrt "
    "share_data>assign sigmoid sign silu sin softsign sqrt square tan tanh tanh_shrink trunc"
)
_rule("acos acosh asin asinh atan atanh cosh sinh")
_rule("atan2", "X1 X2")
_rule("logit", eps=1e-6)
_rule("bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor", "X Y")
_rule(
    "elementwise_add>add elementwise_sub>subtract elementwise_mul>multiply elementwise_div>divide "
    "elementwise_max>maximum elementwise_min>minimum elementwise_mod>remainder elementwise_pow "
    "elementwise_floordiv>floor_divide equal not_equal greater_equal greater_than less_equal "
    "less_than elementwise_fmax>fmax elementwise_fmin>fmin",
    "X Y",
)
_rule("brelu>hardtanh", t_min=0.0, t_max=24.0)
_rule("cast", renamed="out_dtype>dtype")
_rule("celu elu", alpha=1.0)
_rule("clip", "X Min|@min Max|@max")
_rule(
    "dropout",
    "X - @dropout_prob",
    renamed="dropout_implementation>mode",
    unused="Seed",
    dropout_prob=0.5,
    is_test=False,
    dropout_implementation="downgrade_in_infer",
)
_rule("gelu", approximate=False)
_rule("hard_shrink>hardshrink", threshold=0.5)
_rule("hard_sigmoid>hardsigmoid", slope=0.2, offset=0.5)
_rule("hard_swish>legacy.hard_swish", threshold=6.0, scale=6.0, offset=3.0)
_rule("increment", renamed="step>value", step=1.0)
_rule("leaky_relu", renamed="alpha>negative_slope", alpha=0.02)
_rule("lerp", "X Y Weight")
_rule("pow>legacy.pow", "X FactorTensor|@factor", factor=1.0)
_rule("prelu", "X Alpha", data_format="NCHW", mode="all")
_rule("relu6>legacy.relu6", threshold=6.0)
_rule("round", decimals=0)
_rule("scale", "X ScaleTensor|@scale", scale=1.0, bias=0.0, bias_after_scale=True)
_rule("selu", scale=1.0507009873554805, alpha=1.6732632423543772)
_rule("softplus", beta=1.0, threshold=20.0)
_rule("softshrink", renamed="lambda>threshold", threshold=0.5)
_rule("stanh", scale_a=0.67, scale_b=1.7159)
_rule("sum>add_n")
_rule("swish>legacy.swish", beta=1.0)
_rule("thresholded_relu", threshold=1.0)
_rule("where", "Condition X Y")

# Constants
_rule("assign_value>legacy.assign_value", "")
_rule("eye", "@num_rows @num_columns", num_columns=-1, dtype=5)
_rule("fill_any_like>full_like", "X @value", value=0.0, dtype=-1)
_rule("fill_zeros_like>full_like", "X @value", value=0.0, dtype=-1)
_rule(
    "fill_constant>legacy.fill_constant",
    "ValueTensor ShapeTensor|ShapeTensorList|@shape",
    shape=[],
    value=0.0,
    dtype=5,
)
_rule(
    "fill_constant_batch_size_like>full_batch_size_like",
    "Input",
    value=0.0,
    dtype=5,
    input_dim_idx=0,
    output_dim_idx=0,
)
_rule("linspace", "Start Stop Num")
_rule("one_hot_v2>one_hot", "X depth_tensor|@depth")
_rule("range>arange", "Start End Step", dtype=-1)
_rule("shape size>numel", "Input")

# Images
_WINDOW: dict[str, Any] = {"padding_algorithm": "EXPLICIT", "data_format": "NCHW"}
_PLANAR: dict[str, Any] = _WINDOW | {"strides": [1, 1], "paddings": [0, 0]}
_SOLID: dict[str, Any] = _WINDOW | {"strides": [1, 1, 1], "paddings": [0, 0, 0]}
_POOL: dict[str, Any] = {"global_pooling": False, "adaptive": False, "ceil_mode": False}
_RESIZE: dict[str, Any] = {"renamed": "data_layout>data_format", "align_corners": True}
_rule("conv2d depthwise_conv2d", "Input Filter", "Output", **_PLANAR, groups=1)
_rule(
    "conv2d_transpose depthwise_conv2d_transpose",
    "Input Filter @output_size",
    "Output",
    **_PLANAR,
    groups=1,
    output_padding=[],
)
_rule("conv3d conv3d_transpose", "Input Filter", "Output", **_SOLID, groups=1)
_rule("pool2d", "X @ksize", **_PLANAR, **_POOL)
_rule("pool3d", "X @ksize", **_SOLID, **_POOL)
_rule("max_pool2d_with_index", "X @ksize", "Out Mask", **_PLANAR, **_POOL)
for _kind in ("nearest", "linear", "bilinear", "trilinear", "bicubic"):
    _sized = "X OutSize SizeTensor Scale"
    _rule(f"{_kind}_interp_v2>{_kind}_interp", _sized, **_RESIZE, align_mode=1, scale=[])
    _rule(f"{_kind}_interp>legacy.{_kind}_interp", _sized, **_RESIZE, align_mode=1, scale=0.0)
_rule("affine_channel", "X Scale Bias", data_layout="NCHW")
_rule("channel_shuffle pixel_shuffle pixel_unshuffle")
_rule("shuffle_channel>channel_shuffle", renamed="group>groups", group=1)
_rule(
    "grid_sampler>grid_sample",
    "X Grid",
    "Output",
    mode="bilinear",
    padding_mode="zeros",
    align_corners=True,
)
_rule("lrn", n=5, k=2.0, alpha=1e-4, beta=0.75)
_rule("maxout", axis=1)
_rule("unfold", outputs="Y")

# Layers
_NORM: dict[str, Any] = {"renamed": "data_layout>data_format", "epsilon": 1e-5}
_rule("addmm", "Input X Y", renamed="Alpha>alpha Beta>beta", Alpha=1.0, Beta=1.0)
_rule(
    "batch_norm sync_batch_norm>batch_norm",
    "X Mean Variance Scale Bias",
    "Y",
    **_NORM,
    unused="MomentumTensor",
    is_test=False,
    use_global_stats=False,
    trainable_statistics=False,
)
_rule("bmm dot", "X Y")
_rule("einsum", "Operands")
_rule("fc", "Input W Bias", in_num_col_dims=1)
_rule("flash_attn", "q k v - attn_mask", "out", unused="fixed_seed_offset")
_rule("fused_rotary_position_embedding", "q k v sin cos position_ids", "out_q out_k out_v")
_rule("group_norm", "X Scale Bias", "Y", **_NORM)
_rule("instance_norm", "X Scale Bias", "Y", epsilon=1e-5)
_rule("layer_norm", "X Scale Bias", "Y", epsilon=1e-5, begin_norm_axis=1)
_rule("log_softmax softmax", axis=-1)
_rule("lookup_table>legacy.lookup_table lookup_table_v2>embedding", "Ids W", padding_idx=-1)
_rule("matmul>legacy.matmul", "X Y", renamed="transpose_X>transpose_x transpose_Y>transpose_y")
_rule("matmul_v2>matmul", "X Y", renamed="trans_x>transpose_x trans_y>transpose_y")
_rule("mul>legacy.mul", "X Y", x_num_col_dims=1, y_num_col_dims=1)
_rule("mv>matmul", "X Vec")
_rule("rnn", "Input PreState WeightList SequenceLength", "Out - State*", is_bidirec=False)

# Quantisation
_STATE = "InAccum InState"
_rule("quantize_linear dequantize_linear", "X Scale ZeroPoint", "Y", unused=_STATE)
_rule("fake_quantize_dequantize_abs_max fake_channel_wise_quantize_dequantize_abs_max")
_rule("fake_quantize_dequantize_moving_average_abs_max", "X InScale", unused=_STATE)
_rule("fake_quantize_moving_average_abs_max", "X InScale", unused=_STATE)
_rule("fake_quantize_range_abs_max", "X InScale", unused="Iter")
_rule("fake_dequantize_max_abs", "X Scale")
_rule("fake_channel_wise_dequantize_max_abs", "X Scales", quant_bits=[8], x_num_col_dims=1)
_rule("moving_average_abs_max_scale>assign", unused=_STATE)

# Reductions
_rule(
    "reduce_all>all reduce_amax>amax reduce_amin>amin reduce_any>any reduce_max>max "
    "reduce_mean>mean reduce_min>min reduce_prod>prod reduce_sum>sum frobenius_norm",
    "X AxisTensor|AxisTensorList|@dim",
    renamed="keep_dim>keepdim out_dtype>dtype",
    dim=[0],
    keep_dim=False,
    out_dtype=-1,
)
_rule("arg_max>argmax arg_min>argmin", "X @axis", keepdims=False, flatten=False, dtype=3)
_rule("argsort", outputs="Out Indices", axis=-1, descending=False)
_rule("cumsum", "X @axis", axis=-1, flatten=False, exclusive=False, reverse=False)
_rule("cumprod")
_rule("determinant>det", "Input")
_rule("kthvalue", outputs="Out Indices", k=1, axis=-1, keepdim=False)
_rule("logcumsumexp", axis=-1, flatten=False)
_rule("logsumexp", axis=[], keepdim=False)
_rule("mean>mean_all")
_rule("norm", outputs="Out Norm", epsilon=1e-10)
_rule("p_norm", porder=2.0, axis=-1, keepdim=False, asvector=False)
_rule("top_k>topk top_k_v2>topk", "X K|@k", "Out Indices", k=1, axis=-1, largest=True)

# Shapes and indexing
_STARTS, _ENDS = "StartsTensor|StartsTensorList|@starts", "EndsTensor|EndsTensorList|@ends"
# Paddle 2 writes x[::-1] with an end of -1.
_BACKWARDS: dict[str, Any] = {"minus_one_is_before_first": True}
_rule("concat", "X AxisTensor|@axis", axis=0)
_rule("expand>tile", "X ExpandTimes|expand_times_tensor|@expand_times")
_rule("expand_as_v2>expand_as", "X Y|target_tensor")
_rule("expand_v2>expand", "X Shape|expand_shapes_tensor|@shape")
_rule("flatten>legacy.flatten flatten2>legacy.flatten", axis=1)
_rule("flatten_contiguous_range>flatten", start_axis=1, stop_axis=1)
_rule("flip reverse>flip")
_rule("gather", "X Index Axis|@axis", axis=0)
_rule("gather_nd index_sample", "X Index")
_rule("index_select", "X Index", renamed="dim>axis", dim=0)
_rule("meshgrid", outputs="Out*")
_rule("pad", "X @pad_value", pad_value=0.0)
_rule("pad2d>legacy.pad2d", "X Paddings|@paddings", mode="constant", pad_value=0.0)
_rule(
    "pad3d",
    "X Paddings|@paddings",
    renamed="value>pad_value",
    mode="constant",
    value=0.0,
    data_format="NCDHW",
)
_rule(
    "put_along_axis",
    "Input Index Value",
    "Result",
    "Axis>axis Reduce>reduce Include_self>include_self",
    Reduce="assign",
)
_rule("repeat_interleave", renamed="Repeats>repeats dim>axis", dim=0)
_rule("reshape reshape2>reshape", "X ShapeTensor|Shape|@shape")
_rule("roll", "X ShiftsTensor|@shifts", axis=[])
_rule("scatter", "X Ids Updates", overwrite=True)
_rule("scatter_nd_add", "X Index Updates")
_rule(
    "set_value>legacy.set_value",
    "Input ValueTensor StartsTensorList|@starts EndsTensorList|@ends StepsTensorList|@steps",
    steps=[],
    **_BACKWARDS,
)
_rule("slice>legacy.slice", f"Input {_STARTS} {_ENDS}")
_rule("split>legacy.split", "X SectionsTensorList|@sections AxisTensor|@axis", "Out*", axis=0)
_rule("squeeze squeeze2>squeeze", "X @axes", axes=[])
_rule("stack", outputs="Y", axis=0)
_rule(
    "strided_slice",
    f"Input {_STARTS} {_ENDS} StridesTensor|StridesTensorList|@strides",
    **_BACKWARDS,
)
_rule("take_along_axis", "Input Index", "Result", "Axis>axis")
_rule("tile", "X RepeatTimes|repeat_times_tensor|@repeat_times")
_rule("transfer_layout", src_layout=-1)
_rule("transpose transpose2>transpose", renamed="axis>perm")
_rule("tril_triu>legacy.tril_triu", diagonal=0, lower=False)
_rule("unbind", outputs="Out*", axis=0)
_rule("unsqueeze unsqueeze2>unsqueeze", "X AxesTensor|AxesTensorList|@axes")
_rule("unstack", outputs="Y*", axis=0)

# Tensor arrays
_rule("lod_array_length>array_length")
_rule("read_from_array>array_read", "X I")
_rule("tensor_array_to_tensor>array_to_tensor", outputs="Out OutIndex", axis=0, use_stack=False)
_rule("write_to_array>array_write_", "=Out X I")

# Selections and detection
_rule("masked_select", "X Mask", "Y")
_rule("unique", outputs="Out Indices Index Counts", axis=[], is_sorted=False, dtype=3)
_rule("where_index>nonzero", "Condition")
_rule("nms", "Boxes", "KeepBoxesIdxs", "iou_threshold>threshold", iou_threshold=1.0)
_rule(
    "multiclass_nms multiclass_nms2>multiclass_nms3 multiclass_nms3",
    "BBoxes Scores RoisNum",
    "Out Index NmsRoisNum",
    background_label=0,
    nms_threshold=0.3,
    nms_eta=1.0,
    normalized=True,
)
_rule("roi_align", "X ROIs RoisNum", spatial_scale=1.0, sampling_ratio=-1, aligned=False)
_rule("box_coder", "PriorBox PriorBoxVar TargetBox", "OutputBox", box_normalized=True, axis=0)
_rule("prior_box", "Input Image", "Boxes Variances", max_sizes=[], step_w=0.0, step_h=0.0)
_rule("yolo_box", "X ImgSize", "Boxes Scores", clip_bbox=True, scale_x_y=1.0, iou_aware=False)

# Signals
_rule("as_complex as_real conj fft_c2c fft_c2r fft_r2c frame imag real")
_rule("complex", "X Y")
_rule("stft", "X Window")

# Random numbers
_SHAPE = "ShapeTensor|ShapeTensorList|@shape"
_rule("bernoulli")
_rule("gaussian_random>gaussian", _SHAPE, mean=0.0, std=1.0, dtype=5)
_rule("multinomial", "X @num_samples", num_samples=1, replacement=False)
_rule("randint", _SHAPE, dtype=3)
_rule("randperm", "", dtype=3)
_rule("uniform_random>uniform", f"{_SHAPE} @min @max", min=-1.0, max=1.0, dtype=5)
