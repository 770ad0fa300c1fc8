"""What a beginner most likely meant, for errors whose own words do not say."""

import re

# By a pattern in the message.
_TIPS = {
    r"'function' object is not subscriptable": "A kernel needs @triton.jit above its def.",
    r"for \*\* or pow\(\)": "Tiles have no **. Write x * x.",
    r"unsupported operand type\(s\) for @": "Tiles have no @. Use tl.dot(a, b).",
    r"'int' object is not iterable": "To read through a pointer, write tl.load(pointer + offsets).",
    r"invalid operands of type pointer<\w+> and (triton.language.)?(fp|float)": (
        "A pointer is an address, and only whole numbers can be added to it. In an index, divide "
        "with //, since / gives a float. For the value at that address, use tl.load."
    ),
    r"invalid operands of type pointer": "A pointer is an address. tl.load fetches its value.",
    r"ValueError: axis \[": "tl.max reduces one tile. To compare two, use tl.maximum.",
    r"unsupported tensor index": (
        "Neither a tile nor a pointer can be indexed or sliced. Load each part on its own, with "
        "tl.load(pointer + row * stride + column)."
    ),
    r"does not support item assignment|__setitem__": (
        "A pointer has no axes, and a tile cannot be changed in place. Write tl.store(pointer + "
        "row * stride + column, value, mask=...), or make a new tile with tl.where."
    ),
    r"Cannot make_shape_compatible": "Two tiles do not broadcast. Is a [:, None] missing?",
    r"Cannot broadcast|cannot be block type if pointer": (
        "The pointers, the values and the mask must make one shape. Is a [:, None] or a [None, :] "
        "missing, or a tl.arange?"
    ),
    r"keyword argument 'dim'": "Triton calls it axis: write axis= in place of dim=.",
    r"keyword argument 'keepdims?'": "Triton spells it keep_dims=.",
    r"arange's arguments|must have type `constexpr": (
        "A tile's size must be known at compile time. Give the kernel a parameter BLOCK: "
        "tl.constexpr, pass it triton.next_power_of_2(n), and mask the lanes past n."
    ),
    r"Cannot access global variable": "Pass it to the kernel as an argument.",
    r"initial value for `\w+` is of type|Loop-carried variable": (
        "What a loop carries must keep its type and shape. Start a float as 0.0, not 0, and a "
        "tile with tl.zeros or tl.full."
    ),
    r"unsupported AST node type: (Break|Continue)|`return` statements inside": (
        "A kernel cannot leave a loop early. Work out the loop's bounds, or use a mask."
    ),
    r"'constexpr' object has no attribute|'int' object has no attribute 'to'": (
        "Triton turns an integer argument that equals 1 into a constant, which has no methods. "
        "Write tl.cast(n, ...) in place of n.to(...)."
    ),
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|Expected a cuda device": (
        "Here the inputs are on the CPU. Allocate with device=x.device, and ask nothing of a GPU."
    ),
}
# By a pattern in the line of a kernel that failed. They come first, since they are surer.
_IN_A_KERNEL = {
    r"\b(torch|np|numpy|F|(?<!\.)math)\.(?!inf)([a-z]\w*)\(": (
        r"Inside a kernel only the functions of triton.language take tiles, and \1.\2 is not one. "
        r"Look for tl.\2."
    ),
    r"(?<![\w.])(max|min|sum)\([^,]*(, *axis=\d)?\)": (
        r"Python's \1 cannot reduce a tile. Write tl.\1(tile, axis=0)."
    ),
    r"(?<![\w.])len\(|_ptr\.(numel|size|stride|shape)\b": (
        "A kernel gets a pointer, and not a tensor. Pass sizes and strides as arguments."
    ),
}


def tip_for(message: str, kernel_line: str = "") -> str:
    for pattern, tip in _IN_A_KERNEL.items():
        if found := re.search(pattern, kernel_line):
            return found.expand(tip)
    return next((tip for pattern, tip in _TIPS.items() if re.search(pattern, message)), "")
