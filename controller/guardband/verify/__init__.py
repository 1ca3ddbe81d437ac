"""Monte Carlo check of a scenario's risks."""

from guardband.verify.options import VerifyOptions
from guardband.verify.result import Finding, Result
from guardband.verify.run import verify_scenario

__all__ = ["Finding", "Result", "VerifyOptions", "verify_scenario"]
