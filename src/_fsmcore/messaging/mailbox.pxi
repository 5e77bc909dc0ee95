# Mailboxes: intrusive lists that give direct access to the pending messages of a receiver or a state.


cdef class Mailbox:
    """The list of pending messages that are addressed to one receiver or owned by one active state."""

    def __dealloc__(self):
        while self.first_message != NULL:
            unlink_from_mailbox(<Message>self.first_message)


cdef inline void link_to_mailbox(Message msg, Mailbox mailbox) noexcept:
    cdef PyObject* first = mailbox.first_message
    msg.mailbox = <PyObject*>mailbox
    if first == NULL:
        msg.previous_in_mailbox = msg.next_in_mailbox = mailbox.first_message = <PyObject*>msg
        return
    msg.previous_in_mailbox, msg.next_in_mailbox = (<Message>first).previous_in_mailbox, first
    (<Message>msg.previous_in_mailbox).next_in_mailbox = (<Message>first).previous_in_mailbox = <PyObject*>msg
    if msg.role >= ROLE_TIMER:
        mailbox.first_message = <PyObject*>msg


cdef inline void unlink_from_mailbox(Message msg) noexcept:
    if msg.mailbox == NULL:
        return
    if (<Mailbox>msg.mailbox).first_message == <PyObject*>msg:
        (<Mailbox>msg.mailbox).first_message = (
            NULL if msg.next_in_mailbox == <PyObject*>msg else msg.next_in_mailbox
        )
    (<Message>msg.previous_in_mailbox).next_in_mailbox = msg.next_in_mailbox
    (<Message>msg.next_in_mailbox).previous_in_mailbox = msg.previous_in_mailbox
    msg.mailbox = NULL


cdef list list_mailbox_messages(Mailbox mailbox):
    cdef list messages = []
    cdef PyObject* msg = mailbox.first_message
    while msg != NULL:
        messages.append(<Message>msg)
        msg = (<Message>msg).next_in_mailbox
        if msg == mailbox.first_message:
            break
    return messages


cdef inline bint has_timers(Mailbox mailbox) noexcept:
    return mailbox.first_message != NULL and (<Message>mailbox.first_message).role >= ROLE_TIMER


cdef inline PyObject* get_next_timer(Mailbox mailbox, PyObject* timer) noexcept:
    """Return the timer after `timer`, or the first timer if `timer` is NULL. Return NULL at the end."""
    if timer == NULL:
        return mailbox.first_message if has_timers(mailbox) else NULL
    timer = (<Message>timer).next_in_mailbox
    return NULL if timer == mailbox.first_message or (<Message>timer).role < ROLE_TIMER else timer


cdef inline void cancel_timers(Mailbox mailbox) noexcept:
    while has_timers(mailbox):
        cancel_message(<Message>mailbox.first_message)


cdef inline void move_timers(Mailbox source, Mailbox target) noexcept:
    cdef PyObject* timer
    while has_timers(source):
        timer = source.first_message
        unlink_from_mailbox(<Message>timer)
        link_to_mailbox(<Message>timer, target)
