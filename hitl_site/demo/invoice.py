from decimal import Decimal

from approvals.formatting import format_money


def build_invoice_pdf(seller: str, number: str, prices: dict[str, str]) -> bytes:
    """Return a one-page PDF. `seller`, `number` and the keys of `prices` must be ASCII, without parentheses."""
    amounts = {item: Decimal(price) for item, price in prices.items()}
    amounts["Total"] = sum(amounts.values(), Decimal())
    texts = [(18, 40, 250, seller), (11, 40, 228, f"Invoice {number}, to Paper Kite Trading")]
    for row, (item, amount) in enumerate(amounts.items()):
        texts += [(11, 40, 185 - 22 * row, item), (11, 290, 185 - 22 * row, format_money(amount, "CNY"))]
    texts.append((9, 40, 30, "A fictional invoice, made for the Sayso demo."))
    page = "\n".join(f"BT /F {size} Tf {x} {y} Td ({text}) Tj ET" for size, x, y, text in texts)
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 420 298]/Contents 4 0 R/Resources<</Font<</F 5 0 R>>>>>>",
        f"<</Length {len(page)}>>\nstream\n{page}\nendstream",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    body, xref_table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for object_number, content in enumerate(objects, 1):
        xref_table += f"{len(body):010d} 00000 n \n"
        body += f"{object_number} 0 obj\n{content}\nendobj\n"
    trailer = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n"
    return (body + xref_table + trailer).encode("ascii")
