"""The base form for uploading a table."""

from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from common.tables.types import TableError, TableOptions, parse_column_mapping


class TableUploadForm(forms.Form):
    """A file and the fields of TableOptions.

    Once the form is valid, read `cleaned_data["file"]` with `get_table_options()`, and pass a TableError to
    `add_table_error`.
    """

    file = forms.FileField(label=_("CSV or XLSX file"), widget=forms.FileInput({"accept": ".csv,.tsv,.txt,.xlsx"}))
    columns = forms.CharField(
        label=_("Column headers"),
        required=False,
        widget=forms.Textarea({"rows": 3}),
        help_text=_("Only for headers that are not recognised. One on each line, like amount=Gross value."),
    )
    date_order = forms.ChoiceField(
        label=_("Order of dates"),
        required=False,
        choices=[
            ("", _("As the file shows")),
            ("dmy", _("Day first: 31/01/2027")),
            ("mdy", _("Month first: 01/31/2027")),
            ("ymd", _("Year first: 27/01/31")),
        ],
    )
    decimal_separator = forms.ChoiceField(
        label=_("Decimal separator"),
        required=False,
        choices=[("", _("As the file shows")), (".", _("Point: 1,234.50")), (",", _("Comma: 1.234,50"))],
    )
    encoding = forms.CharField(
        label=_("Encoding"),
        required=False,
        max_length=40,
        help_text=_("Only for a CSV file that is not UTF-8: gb18030 for Chinese, cp1252 for Western European."),
    )
    sheet = forms.CharField(
        label=_("Sheet"), required=False, help_text=_("Only if several sheets of the workbook have the columns.")
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"label_suffix": "", **kwargs})

    def clean_columns(self) -> dict[str, str]:
        try:
            return parse_column_mapping([line for line in self.cleaned_data["columns"].splitlines() if line.strip()])
        except TableError as error:
            raise forms.ValidationError(error.message) from None

    def get_table_options(self) -> TableOptions:
        names = ("columns", "encoding", "date_order", "decimal_separator", "sheet")
        return TableOptions(**{name: self.cleaned_data[name] for name in names})

    def add_table_error(self, error: TableError) -> None:
        """Show `error` beside the field that would resolve it, or else beside the file."""
        self.add_error(error.option or "file", error.message)
