"""Builds the CPU kernels. Everything else about the package is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup

SOURCE = Path("engines/local/kernels/cpu/csrc")

setup(
    ext_modules=[
        Extension(
            "outrider.engines.local.kernels.cpu._native",
            sources=sorted(map(str, SOURCE.glob("*.c"))),
            depends=sorted(map(str, SOURCE.glob("*.h"))),
            # Contraction is off so that the compiler cannot round one tile shape unlike another.
            extra_compile_args=["-O3", "-g0", "-std=gnu11", "-ffp-contract=off", "-fno-strict-aliasing"],
            libraries=["m", "pthread"],
            optional=True,  # with no compiler, the torch reference serves
        )
    ]
)
