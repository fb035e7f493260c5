"""β, fixed or steered towards a KL."""

from dataclasses import dataclass

from overopt.pipeline.config.schema import AdaptiveKlConfig

_LARGEST_ERROR = 0.2


@dataclass
class KlCoefficient:
    beta: float
    steering: AdaptiveKlConfig | None = None
    last_kl: float = 0.0

    def adapt(self, kl: float, episodes: int) -> None:
        """Ziegler et al., arXiv 1909.08593, §2.2, and a term that damps it.

        Their rule only adds up errors, and KL answers β several updates late, so the two swing.
        Damping makes β follow a rise or fall of KL at once.
        """
        if not self.steering:
            return
        target, kl = self.steering.target, max(kl, 0.0)  # an estimate can be negative
        error = min(max(kl / target - 1, -_LARGEST_ERROR), _LARGEST_ERROR)
        self.beta *= 1 + error * episodes / self.steering.horizon
        self.beta *= ((target + kl) / (target + self.last_kl)) ** self.steering.damping
        self.last_kl = kl

    def state_dict(self) -> dict[str, float]:
        return {"beta": self.beta, "last_kl": self.last_kl}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.beta, self.last_kl = state["beta"], state.get("last_kl", 0.0)
