from collector.evaluation.budget import HourlyBudget


def test_limit_applies_to_any_hour():
    now = 0
    budget = HourlyBudget(2, get_time=lambda: now)

    accepted_times = []
    for now in (0, 3000, 3599, 3600, 3601, 6600):
        if budget.try_acquire():
            accepted_times.append(now)

    assert accepted_times == [0, 3000, 3600, 6600]
