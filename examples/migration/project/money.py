def dollars(cents):
    return f"${cents / 100:,.2f}"
