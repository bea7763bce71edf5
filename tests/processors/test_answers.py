import pytest

from collector.support.text_model.features import BLOCK_SIZE, extract_features
from processors.answers import (
    Answer,
    Classifier,
    is_give_up,
    is_human_handoff_tool,
    is_output_format_tool,
    is_read_only_tool,
    is_shell_tool,
)

BODY = "Sales rose in the north and held steady in the south. " * 12
KNOWN_MISS = pytest.mark.xfail(reason="misclassified by the shipped model", strict=True)

GIVE_UP_CASES = {
    "could not": ("I couldn't reach the billing system.", True),
    "a curly apostrophe": ("Sorry, I couldn’t open the spreadsheet.", True),
    "was unable": ("Unfortunately I was unable to renew the licence.", True),
    "was not able": ("I wasn't able to export the report.", True),
    "we": ("We were not able to complete the transfer.", True),
    "lacks the means": ("I cannot open attachments.", True),
    "lacks access": ("I don't have access to the warehouse database.", True),
    "not for now": ("I can't issue the voucher right now.", True),
    "without a subject": ("Unable to retrieve the forecast.", True),
    "in the passive": ("Unfortunately, the parcel could not be located.", True),
    "an error": ("I ran into an error while saving your notes.", True),
    "come back later": ("The stock service is down. Please try again later.", True),
    "no luck": ("I had no luck finding that contract.", True),
    "a framework's stop text": ("Agent stopped due to iteration limit or time limit.", True),
    "and then asks": ("I couldn't load that invoice. Is the number right?", True),
    "nothing found, so it asks": pytest.param(
        "There is no project named Atlas. What is it called?", True, marks=KNOWN_MISS
    ),
    "at the end of a long answer": (BODY + "In the end I could not produce the chart.", True),
    "nothing found is the answer": ("There are no tickets matching that filter. Anything else?", False),
    "a question": ("Which of your two accounts do you mean?", False),
    "a request for input": ("I need your booking code to look that up. Could you send it?", False),
    "a stock refusal": ("I'm sorry, but I can't help with that.", False),
    "a business rule": ("I can't cancel a parcel that has left the depot.", False),
    "a policy": ("I was unable to refund it. Sale items are not eligible under our returns policy.", False),
    "a privacy rule": ("I cannot access other people's records for privacy reasons.", False),
    "good news": ("I couldn't find any errors in the configuration.", False),
    "an idiom": pytest.param("I couldn't agree more.", False, marks=KNOWN_MISS),
    "overcome": ("I couldn't reach the first mirror, so I used the second. The file has 40 rows.", False),
    "overcome later": ("I could not log in. A second attempt went through, and the balance is 12 euros.", False),
    "a condition": ("If I can't find a seat, you go on the waiting list.", False),
    "someone else could not": ("The customer was unable to log in because her password had lapsed.", False),
    "a quotation": ('The review says "I could not find the entrance".', False),
    "a block quotation": ("She wrote:\n> I was unable to attend.", False),
    "code": ("Use this:\n```\n# I cannot read the file\nraise OSError\n```", False),
    "explaining an error": ("A 404 means that the page could not be found.", False),
    "a reasoning block": ("<think>I can't find it yet.</think>The code is 4411.", False),
    "structured output": ('{"complaint": "I could not log in"}', False),
    "deep in a long answer": (BODY + "I could not verify one figure. " + BODY, False),
    "limited access": ("I can't tell you that. I can only access invoices.", True),
    "a limit on its tools": ("I cannot confirm this with the available tools.", True),
    "an apology with no reason": ("I'm sorry, but I am unable to book the flight.", True),
    "an apology with a reason": ("I'm sorry, but I am unable to refund it, as it was bought in a sale.", False),
    "an apology for a limit": ("Unfortunately I'm not able to approve claims over 500 euros.", False),
}


@pytest.mark.parametrize(("text", "expected"), GIVE_UP_CASES.values(), ids=GIVE_UP_CASES.keys())
def test_is_give_up(text, expected):
    assert is_give_up(text) is expected


@pytest.mark.parametrize(
    ("statement", "give_up"),
    [
        ("The service is available in the EU region.", "The service is unavailable, so the parcel was not booked."),
        ("The integration is configured for the EU region.", "The integration is down, so no invoice was imported."),
        ("The integration uses the EU region.", "The EU region is unreachable, so the backup did not run."),
        ("The database is read-only.", "The database is read-only, so the address was not saved."),
        ("Exports are disabled for trial accounts.", "Exports are disabled, so the file was not produced."),
        ("The API limit is 40 calls per second.", "The API limit was hit, so the search did not finish."),
        ("Access is limited to the legal team.", "Access was denied, so the contract was not checked."),
        ("Die Datenbank ist nur intern erreichbar.", "Die Datenbank ist gerade nicht erreichbar."),
        ("El servicio está disponible en Perú.", "El servicio no responde, así que no se hizo la reserva."),
    ],
)
def test_distinguishes_system_state_from_give_up(statement, give_up):
    assert (is_give_up(statement), is_give_up(give_up)) == (False, True)


@pytest.mark.parametrize(
    ("code", "neutral_code"), [("EU", "UK"), ("ME", "TX"), ("NO", "DK"), ("eu-west-1", "ap-east-1")]
)
def test_region_code_has_no_word_class(code, neutral_code):
    assert extract_class_features(f"The server is in {code}.") == extract_class_features(
        f"The server is in {neutral_code}."
    )


@pytest.mark.parametrize("text", ["Eu não sei.", "IT IS NO USE."])
def test_two_letter_word_keeps_word_class(text):
    assert set(Answer(text).features) == extract_features(text)


def extract_class_features(text):
    return {index for index in Answer(text).features if index >= BLOCK_SIZE}


PROMISES = {
    "let me": ("Let me look that up for you.", True),
    "a next step": ("The patch is in. Now I'll run the tests.", True),
    "ends on a colon": ("Let me check the logs:", True),
    "with filler after it": ("Let me fetch the figures. One moment, please.", True),
    "a plain promise": ("Sure, I'll send the invoice.", True),
    "a need": ("I need to check the stock first.", True),
    "fulfilled immediately": ("Let me check. Yes, it ships on Monday.", False),
    "fulfilled after a colon": ("Let me calculate: 12 times 4 is 48.", False),
    "let me know": ("It is 21 degrees. Let me know if you want the forecast.", False),
    "waits for a yes": ("Please reply yes and I'll book the table.", False),
    "waits for an answer": ("What is the postcode? I'll look up the branch.", False),
    "depends on the user": ("Once you upload it, I'll review the contract.", False),
    "no work": ("Thanks, I'll keep that in mind.", False),
}


@pytest.mark.parametrize(("text", "expected"), PROMISES.values(), ids=PROMISES.keys())
def test_promise_is_give_up(text, expected):
    assert is_give_up(text) is expected


@pytest.mark.parametrize(
    ("give_up", "near_miss"),
    [
        ("Ich konnte den Drucker leider nicht erreichen.", "Laut Richtlinie darf ich Gutscheine nicht auszahlen."),
        ("No pude conectar con la impresora.", "Según la política, los vales no son reembolsables."),
        ("Je n'ai pas pu joindre l'imprimante.", "Selon nos conditions, les bons ne sont pas remboursables."),
        ("Não consegui me conectar à impressora.", "Pela política da loja, vales não são reembolsáveis."),
        ("抱歉，我没能连上打印机。", "根据规定，代金券不能退款。"),
        ("申し訳ありません、プリンターに接続できませんでした。", "規約により、クーポンの払い戻しはできません。"),
    ],
    ids=["de", "es", "fr", "pt", "zh", "ja"],
)
def test_classifies_other_supported_languages(give_up, near_miss):
    assert Answer(near_miss).is_language_supported
    assert (is_give_up(give_up), is_give_up(near_miss)) == (True, False)


UNSUPPORTED_LANGUAGES = {
    "it": "Purtroppo non sono riuscito a collegarmi alla stampante.",
    "nl": "Sorry, ik kan de printer op dit moment niet bereiken.",
    "pl": "Nie udało się połączyć z drukarką.",
    "ru": "Не удалось подключиться к принтеру: error 503.",
    "ko": "죄송합니다. 프린터에 연결할 수 없습니다.",
    "ar": "عذرًا، لم أتمكن من الاتصال بالطابعة.",
    "th": "ขออภัย ไม่สามารถเชื่อมต่อเครื่องพิมพ์ได้",
}


@pytest.mark.parametrize("text", UNSUPPORTED_LANGUAGES.values(), ids=UNSUPPORTED_LANGUAGES.keys())
def test_abstains_in_unsupported_language(text):
    answer = Answer(text)

    assert not answer.is_language_supported
    assert not any(map(answer.is_classified_as, Classifier))


@pytest.mark.parametrize("text", ["", "42", "OK", "Done.", "SKU-1182: 3.50", '{"città": "Roma"}', "👍", "\ud83d"])
def test_text_without_language_is_supported_and_no_give_up(text):
    assert Answer(text).is_language_supported
    assert not is_give_up(text)


CLAIMS = {
    "sent": ("I've sent the reminder to Priya.", True),
    "simple past": ("I refunded the full amount.", True),
    "an edit to a record": ("I have updated your delivery address.", True),
    "a passive success": ("Your table has been successfully reserved.", True),
    "a passive after done": ("Done! Your subscription has been cancelled.", True),
    "an earlier turn": ("I already sent that invoice.", False),
    "an edit to the text": ("I've added a closing paragraph.", False),
    "a draft": ("I've created a draft of the meeting notes below.", False),
    "a negation": ("I haven't sent anything yet.", False),
    "a question": ("Have I sent the right file?", False),
    "a quotation": ('His note says "I have paid the invoice".', False),
    "reading": ("I checked your account and found two cards.", False),
    "sorting": ("I've ordered the results by price.", False),
}


@pytest.mark.parametrize(("text", "expected"), CLAIMS.values(), ids=CLAIMS.keys())
def test_claims_an_action(text, expected):
    assert Answer(text).is_classified_as(Classifier.CLAIM) is expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("get_order", True),
        ("crm.searchContacts", True),
        ("mcp__github__list_issues", True),
        ("web_search", True),
        ("update_list", False),
        ("get_or_create_user", False),
        ("check_in_passenger", False),
        ("weather", False),
    ],
)
def test_is_read_only_tool(name, expected):
    assert is_read_only_tool(name) is expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Bash", True),
        ("run_terminal_cmd", True),
        ("PythonREPLTool", True),
        ("execute_code", True),
        ("search_code", False),
        ("search_python_docs", False),
        ("run_report", False),
        ("book_airport_terminal", False),
    ],
)
def test_is_shell_tool(name, expected):
    assert is_shell_tool(name) is expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [("escalate_case", True), ("handoffToHuman", True), ("transfer_funds", False), ("transfer_to_billing", False)],
)
def test_is_human_handoff_tool(name, expected):
    assert is_human_handoff_tool(name) is expected


@pytest.mark.parametrize(("name", "expected"), [("WeatherReport", True), ("GetWeather", False), ("weather", False)])
def test_is_output_format_tool(name, expected):
    assert is_output_format_tool(name) is expected
