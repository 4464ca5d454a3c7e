"""Numba's compiler, arranged for programs of many small functions.

Left alone, it optimises and assembles every function, and then again inside each of its callers.
Here subroutines are only translated, and a kernel is optimised once, with all that it calls.
"""

from typing import Any

from numba.core import codegen, compiler, registry
from numba.core.compiler_lock import global_compiler_lock

OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# These serve closures, comprehensions, array expressions and the like, which kernels do not use.
_UNUSED_PASSES = {
    "InlineClosureLikes",
    "InlineInlinables",
    "LiteralPropagationSubPipelinePass",
    "LiteralUnroll",
    "MakeFunctionToJitFunction",
    "NopythonRewrites",
    "WithLifting",
}


class _Library(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Just enough to shrink the code that the linker must copy."""
        module.data_layout = self._codegen._data_layout
        builder = self._codegen._pass_builder()
        passes = codegen.ll.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_dead_code_elimination_pass()
        passes.run(module, builder)


class _SubroutineLibrary(_Library):
    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        return self._final_module


class _KernelLibrary(_Library):
    _linking_libraries: list[Any]

    def finalize(self) -> None:
        self._entries = {function.name for function in self.get_defined_functions()}
        needed = list(dict.fromkeys(self._linking_libraries))
        for library in needed:
            if isinstance(library, _SubroutineLibrary):
                needed += [
                    each for each in dict.fromkeys(library._linking_libraries) if each not in needed
                ]
        # Numba's own functions are linked only if something already wants them, so they go last.
        self._linking_libraries = sorted(needed, key=lambda each: not isinstance(each, _Library))
        super().finalize()

    def _optimize_final_module(self) -> None:
        """LLVM drops the arguments that a private function ignores, and arrays bring many."""
        for function in self.get_defined_functions():
            if function.name not in self._entries:
                function.linkage = "internal"
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class KernelCompiler(compiler.Compiler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.state.library is None:
            self.state.library = _KernelLibrary(self.state.targetctx.codegen(), "kernel")
            self.state.library.enable_object_caching()

    def define_pipelines(self) -> list[Any]:
        [manager] = super().define_pipelines()
        manager.passes = [step for step in manager.passes if step[0].__name__ not in _UNUSED_PASSES]
        manager.finalize()
        return [manager]


@global_compiler_lock
def compile_subroutine(function: Any, argument_types: Any, always_inline: bool) -> Any:
    target = registry.cpu_target
    flags = compiler.Flags()
    target.options.parse_as_flags(flags, {"nopython": True, **OPTIONS})
    flags.no_compile = flags.no_cpython_wrapper = True
    flags.forceinline = always_inline
    library = _SubroutineLibrary(target.target_context.codegen(), function.__name__)
    contexts = target.typing_context, target.target_context
    return compiler.compile_extra(
        *contexts, function, argument_types, None, flags, {}, library, KernelCompiler
    )
