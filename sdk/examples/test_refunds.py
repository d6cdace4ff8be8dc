from refunds import handle_ticket


def test_edited_refund_pays_edited_amount(sayso_person):
    sayso_person.will.answer("Sales")
    sayso_person.will.edit({"amount": "60.00"}, action="refund")
    assert handle_ticket("ticket-381") == "Refunded 60.00 on A-17 from Sales"


def test_rejection_comment_reaches_agent(sayso_person):
    sayso_person.will.answer("Sales")
    sayso_person.will.reject("Already refunded by phone.", arguments={"order": "A-17"})
    assert "Already refunded by phone." in handle_ticket("ticket-381")
