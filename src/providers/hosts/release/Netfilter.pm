# Requests to the kernel's netfilter, for what `nft` and `conntrack` do too slowly. The numbers are
# those of <linux/netlink.h> and <linux/netfilter/nfnetlink.h>.
package Netfilter;
use strict;
use warnings;
use Exporter 'import';
use Socket qw(MSG_DONTWAIT SOCK_RAW SOL_SOCKET);

our @EXPORT = qw(attribute nested request);

sub attribute {
    my ($type, $value) = @_;
    return pack 'S S a* x!4', 4 + length $value, $type, $value;
}

sub nested { attribute(0x8000 | shift, join '', @_) }

sub request {
    my ($type, $flags, $family, @attributes) = @_;
    my $body = join '', pack('C x3', $family), @attributes;
    return pack('L S S x8', 16 + length $body, $type, 1 | $flags) . $body;
}

sub open_socket {
    my ($af_netlink, $netlink_netfilter) = (16, 12);
    socket(my $kernel, $af_netlink, SOCK_RAW, $netlink_netfilter) or die "cannot reach netfilter: $!\n";
    return $kernel;
}

# Calls $each with the body of every message that answers a request for a dump.
sub dump_each {
    my ($type, $family, $attributes, $each) = @_;
    my ($kernel, $dump, $error, $done) = (open_socket(), 0x300, 2, 3);
    syswrite $kernel, request($type, $dump, $family, $attributes);
    while (sysread $kernel, my $messages, 65536) {
        while (length $messages) {
            my ($length, $kind) = unpack 'L S', $messages;
            return if $kind == $done;
            die "the kernel refuses a dump\n" if $kind == $error;
            $each->(substr substr($messages, 0, $length, ''), 20);
        }
    }
    die "cannot read from netfilter: $!\n";
}

# These requests to nftables take effect together, or not at all.
sub commit {
    my ($kernel, $so_sndbufforce) = (open_socket(), 32);
    my ($begin, $end) = map { pack 'L S S x8 x2 n', 20, $_, 1, 10 } 16, 17;
    my $batch = join '', $begin, @_, $end;
    setsockopt $kernel, SOL_SOCKET, $so_sndbufforce, 4096 + length $batch;
    syswrite $kernel, $batch or die "cannot write to netfilter: $!\n";
    # The kernel replies only on failure.
    recv $kernel, my $reply, 20, MSG_DONTWAIT;
    die 'nftables refuses a change: ', ($! = -unpack 'x16 l', $reply), "\n" if length $reply;
}

1;
