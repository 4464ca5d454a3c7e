"""The options of the comparison, for both `python -m bench` and pytest."""

from pathlib import Path

OPTIONS = {
    "--quick": {"action": "store_true", "help": "only the headline cases"},
    "--smoke": {
        "action": "store_true",
        "help": "run every case once: tiny, untimed, fastnets alone",
    },
    "--size": {"choices": ["tiny", "small", "large"], "default": "large", "help": "default: large"},
    "--against": {
        "type": lambda names: names.split(","),
        "metavar": "NAMES",
        "help": "only these rivals, such as jax,twin; or none",
    },
    "--output": {
        "type": Path,
        "default": Path(".benchmarks"),
        "metavar": "FOLDER",
        "help": "where the table and the chart go; default: .benchmarks",
    },
}
