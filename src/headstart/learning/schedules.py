"""Every schedule is a function of the step counter, and holds its final value."""

from headstart.settings.schema import Settings

FIRST_N_STEP, FIRST_GAMMA = 10, 0.97
ENOUGH_REWARDS = 30  # to learn from. The search for rewards goes on until there are as many


def linear(step: int, start: float, end: float, steps: int) -> float:
    return end if step >= steps else start + (end - start) * step / steps


def epsilon(step: int, settings: Settings) -> float:
    if settings.epsilon_tail is None or step < settings.epsilon_steps:
        return linear(step, settings.epsilon_start, settings.epsilon_end, settings.epsilon_steps)
    tail_steps = settings.schedule_steps - settings.epsilon_steps
    return linear(step - settings.epsilon_steps, settings.epsilon_end, settings.epsilon_tail, tail_steps)


def horizon(step: int, settings: Settings) -> tuple[int, float]:
    """n-step and gamma. Long returns and a near horizon learn soon, and the opposite well (Schwarzer et al., 2023)."""
    share = linear(step, 0.0, 1.0, settings.horizon_steps)

    def between(first: float, last: float) -> float:
        return max(first, last) ** (1 - share) * last**share

    return round(between(FIRST_N_STEP, settings.n_step)), 1 - between(1 - FIRST_GAMMA, 1 - settings.gamma)


def novelty_bonus(step: int, settings: Settings) -> float:
    """`step` counts from when enough rewards were found."""
    steps = settings.novelty_steps
    return linear(step, settings.novelty_bonus, 0.0, steps) if steps else settings.novelty_bonus


def rate_factor(step: int, settings: Settings, steps: int) -> float:
    return linear(step, 1.0, settings.learning_rate_end_ratio, steps)


def q_learning(step: int, settings: Settings) -> dict[str, float]:
    return {
        "learning_rate": settings.learning_rate * rate_factor(step, settings, settings.schedule_steps),
        "importance_exponent": linear(step, settings.importance_exponent, 1.0, settings.schedule_steps),
    }
