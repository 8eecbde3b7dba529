def write(*a):
    return ""
