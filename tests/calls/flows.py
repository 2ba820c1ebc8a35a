from procnb import Process


def only(function, **options):
    return Process("p").add_step("only", function, **options).on_event("start", "only")
