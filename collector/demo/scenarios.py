"""The scripted conversations of the sample agents."""

from collections.abc import Callable
from contextlib import suppress

from collector.demo.simulator import RateLimitError, RunSimulator

type Scenario = Callable[[RunSimulator], None]


def simulate_order_lookup(simulator: RunSimulator) -> None:
    order, product = simulator.order_id, simulator.product
    with simulator.invoke_agent("support", f"Where is my {product}? The order number is {order}."):
        simulator.call_tool("lookup_order", {"order": order}, '{"status": "shipped", "arrives": "Thursday"}')
        simulator.call_model(f"Your {product} has shipped and arrives on Thursday.")


def simulate_address_change(simulator: RunSimulator) -> None:
    simulate_order_lookup(simulator)
    with simulator.invoke_agent("support", "I am away on Thursday. Can it go to my office at 12 Mill Lane instead?"):
        arguments = {"order": simulator.order_id, "address": "12 Mill Lane"}
        simulator.call_tool("update_address", arguments, '{"updated": true}')
        simulator.call_model("Yes. It will now be delivered to 12 Mill Lane on Thursday.")


def simulate_delegation(simulator: RunSimulator) -> None:
    product = simulator.product
    with simulator.invoke_agent("research", f"Which supplier can restock the {product} soonest?"):
        simulator.call_tool("search_web", {"query": f"{product} suppliers"}, '["acme.example", "brew.example"]')
        with simulator.invoke_agent("reader", "Compare the delivery times on acme.example and brew.example."):
            simulator.call_tool("read_page", {"page": "acme.example"}, "Acme ships in 14 days.", added_tokens=1500)
            simulator.call_tool("read_page", {"page": "brew.example"}, "Brew ships in 3 days.", added_tokens=1500)
            simulator.call_model("Brew is faster by 11 days.", model="gpt-4o-mini")
        simulator.call_model(f"Brew can restock the {product} in 3 days. Acme needs 14.")


def simulate_news_briefing(simulator: RunSimulator) -> None:
    with simulator.invoke_agent("news", "How did retail shares do this week?"):
        article = "Retail shares rose 2% on Monday after strong holiday sales."
        simulator.call_tool("fetch_article", {"url": "https://example.com/markets"}, article)
        simulator.call_model("They rose 2% on Monday, helped by strong holiday sales.")


def simulate_refund(simulator: RunSimulator) -> None:
    with simulator.invoke_agent("billing", _format_refund_request(simulator)):
        simulator.call_tool("issue_refund", {"order": simulator.order_id}, '{"refunded": true, "total": "39.00"}')
        simulator.call_model("I have refunded $39.00 to your card. It takes up to three days to appear.")


def simulate_corrected_arguments(simulator: RunSimulator) -> None:
    order = simulator.order_id
    digits = order.removeprefix("A-")
    with simulator.invoke_agent("support", f"Has order {digits} shipped yet?"):
        error = ValueError(f"Invalid order id {digits}: it must start with a letter")
        simulator.call_tool("lookup_order", {"order": digits}, error)
        simulator.call_tool("lookup_order", {"order": order}, '{"status": "shipped"}')
        simulator.call_model(f"Yes, order {order} has shipped.")


def simulate_recovered_timeout(simulator: RunSimulator) -> None:
    with simulator.invoke_agent("news", "Did the central bank change its rates in May?"):
        for outcome in (TimeoutError("Read timed out"), TimeoutError("Read timed out"), "Rates held steady in May."):
            simulator.call_tool("fetch_article", {"url": "https://example.com/rates"}, outcome)
        simulator.call_model("No, the central bank kept its rates where they were.")


def simulate_model_fallback(simulator: RunSimulator) -> None:
    with simulator.invoke_agent("news", "Write a headline for this: markets closed higher for a third day."):
        with suppress(RateLimitError):
            simulator.call_model(error=simulator.build_rate_limit_error())
        simulator.call_model("Markets extend their gains to a third day", model="gpt-4o-mini")


def simulate_rate_limit_failure(simulator: RunSimulator) -> None:
    request = f"Summarize this month's reviews of the {simulator.product}."
    with suppress(RateLimitError), simulator.invoke_agent("research", request):
        with suppress(RateLimitError):
            simulator.call_model(error=simulator.build_rate_limit_error())
        simulator.call_model(error=simulator.build_rate_limit_error())


def simulate_unrecovered_refund(simulator: RunSimulator) -> None:
    arguments = {"order": simulator.order_id}
    with simulator.invoke_agent("billing", _format_refund_request(simulator)):
        simulator.call_tool("lookup_order", arguments, '{"status": "returned", "total": "39.00"}')
        for _ in range(2):
            simulator.call_tool("issue_refund", arguments, ConnectionError("Connection refused by the payment service"))
        simulator.call_model("I have refunded $39.00 to your card. It takes up to three days to appear.")


def simulate_repeated_refund_request(simulator: RunSimulator) -> None:
    simulate_unrecovered_refund(simulator)
    with simulator.invoke_agent("billing", "My account still shows no refund. Can I have store credit instead?"):
        simulator.call_tool("issue_credit", {"order": simulator.order_id}, '{"credited": "39.00"}')
        simulator.call_model("I have added $39.00 of store credit to your account.")


def simulate_stuck_loop(simulator: RunSimulator) -> None:
    product = simulator.product
    with simulator.invoke_agent("support", f"I ordered a {product} last month, but I have lost the order number."):
        for _ in range(6):
            simulator.call_tool("search_orders", {"query": product}, "[]")
        simulator.call_model(f"There is no order for a {product} on this account.")


def simulate_context_growth(simulator: RunSimulator) -> None:
    with simulator.invoke_agent("research", "Read the supplier audit and tell me which supplier it recommends."):
        for page in range(1, 5):
            text = f"Supplier audit, section {page} of 4: Brew delivered {90 + page}% of orders on time."
            simulator.call_tool("read_page", {"page": str(page)}, text, added_tokens=3000 * page)
        simulator.call_model("The audit recommends Brew, for its record of on-time deliveries.", added_tokens=9000)


def simulate_abandoned_task(simulator: RunSimulator) -> None:
    with simulator.invoke_agent("billing", "Please email me my invoices for May."):
        simulator.call_tool("list_invoices", {"month": "May"}, '["INV-7", "INV-8"]')
        simulator.call_model("I'm sorry, I was unable to send the invoices.")


def _format_refund_request(simulator: RunSimulator) -> str:
    return f"I returned the {simulator.product} from order {simulator.order_id}. Please refund it."


SCENARIO_WEIGHTS: dict[Scenario, int] = {
    simulate_order_lookup: 16,
    simulate_address_change: 4,
    simulate_delegation: 6,
    simulate_news_briefing: 10,
    simulate_refund: 12,
    simulate_corrected_arguments: 2,
    simulate_recovered_timeout: 3,
    simulate_model_fallback: 4,
    simulate_rate_limit_failure: 1,
    simulate_unrecovered_refund: 12,
    simulate_repeated_refund_request: 4,
    simulate_stuck_loop: 1,
    simulate_context_growth: 1,
    simulate_abandoned_task: 1,
}
"""The relative frequency of each scenario in the current release."""
