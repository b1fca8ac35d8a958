"""Numba's compiler, told not to unroll a loop whose length it does not know.

For a recent processor LLVM makes 8 or 16 copies of every loop's body, and adds loops for the
remainder. Most loops here run over a few vectors or a node's few edges. So the copies never run,
while choosing among them is slow, and compiling them is slower.
"""

from llvmlite import ir
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering


class _Lower(Lower):
    def post_lower(self) -> None:
        super().post_lower()
        option = self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        loop = ir.MDValue(self.module, [], name=str(len(self.module.metadata)))
        loop.operands = (
            loop,
            option,
        )  # LLVM knows a loop's options by their reference to themselves.
        for block in self.function.blocks:
            if isinstance(block.terminator, ir.Branch | ir.ConditionalBranch):
                block.terminator.set_metadata("llvm.loop", loop)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "gspen_lowering"
    lowering_class = _Lower


class KernelCompiler(Compiler):
    """The `pipeline_class` of every kernel."""

    def define_pipelines(self) -> list[PassManager]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_Lowering if step is NativeLowering else step, description)
            for step, description in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]
