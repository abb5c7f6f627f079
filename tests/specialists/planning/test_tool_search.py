"""Finding tools among a thousand. The goals and descriptions here are model-written."""

from itertools import product

import pytest

from planray.contracts.tools import ToolSpec
from planray.specialists.planning.tool_search import select_tools
from support.model_requests import plan_request

# A goal, the description of its tool, and that of another in the same language.
CASES = {
    "English": ("Which deliveries were delayed?", "Lists each delivery with its delay.", "Lists the staff."),
    "German": ("Storniere die Rechnung", "Rechnungsstornierung durchführen", "Zeigt die Lagerbestände"),
    "French": ("Cree un evenement", "Créer des événements", "Supprimer un compte"),
    "Finnish": ("Peruuta tilaukseni", "Tilauksen peruutus", "Näytä varasto"),
    "Russian": ("Отмени подписку клиента", "Отмена подписки", "Показать склад"),
    "Greek": ("Ακύρωσε την παραγγελία", "Ακύρωση παραγγελίας", "Εμφάνιση αποθήκης"),
    "Arabic": ("ألغ الفاتورة", "إلغاء فاتورة", "عرض المخزون"),
    "Hebrew": ("בטל את ההזמנה", "ביטול הזמנה", "הצג מלאי"),
    "Hindi": ("मेरी किताब खोजो", "किताबें खोजें", "मौसम बताएं"),
    "Thai": ("ช่วยยกเลิกคำสั่งซื้อของฉัน", "ยกเลิกคำสั่งซื้อ", "แสดงสภาพอากาศ"),
    "Chinese": ("请给这位客户退款", "为订单办理退款", "查询仓库库存"),
    "Japanese": ("明日の会議を予約して", "会議室を予約する", "在庫を確認する"),
    "Korean": ("내 주문을 취소해줘", "주문 취소", "재고 조회"),
    "wide letters": ("ＶＡＴを計算", "Works out VAT", "Works out rent"),
}
FILLER = [
    ToolSpec(name=f"area{n}.{verb}_{noun}", description=f"{verb.title()} the {noun} of area {n}.")
    for n, verb, noun in product(range(50), ["get", "list", "create", "delete"], ["user", "file", "job", "key", "host"])
]
TOOLS = [*FILLER]
TOOLS += [ToolSpec(name=f"o{n}", description=other) for n, (_, _, other) in enumerate(CASES.values())]
TOOLS += [ToolSpec(name=f"t{n}", description=wanted) for n, (_, wanted, _) in enumerate(CASES.values())]


@pytest.mark.parametrize("language", CASES)
def test_the_best_match_is_found_in_any_script(language):
    goal, wanted, _ = CASES[language]
    assert [tool.description for tool in select_tools(plan_request(goal, tools=TOOLS), 1)] == [wanted]


@pytest.mark.parametrize("goal", ["", '" OR NEAR(a b) * ^ {x}: -', "\ud800 \0 😀", "«»", "word " * 10_000])
def test_a_goal_is_words_and_never_a_query(goal):
    assert len(select_tools(plan_request(goal, tools=TOOLS[:20]), 5)) == 5


def test_each_search_gets_its_share_beside_the_goal():
    request = plan_request("delete the key of area 7", tools=TOOLS, searches=["退款", "delayed deliveries"])
    assert [tool.name for tool in select_tools(request, 3)] == ["area7.delete_key", "t0", "t10"]
